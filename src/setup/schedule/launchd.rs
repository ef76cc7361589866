//! Schedules `tick` with a launchd agent.

use std::path::PathBuf;

use quick_xml::escape::{partial_escape, unescape};

use super::{MARKER, TickCommand};
use crate::setup::UserDirectories;

const LABEL: &str = "genesis.tick";

pub fn get_plist_path(home: &UserDirectories) -> PathBuf {
    home.home_directory.join(format!("Library/LaunchAgents/{LABEL}.plist"))
}

pub fn get_domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

pub fn get_service_target() -> String {
    format!("{}/{LABEL}", get_domain())
}

pub fn format_plist(tick: &TickCommand) -> String {
    let format_string = |text: &str| format!("<string>{}</string>", partial_escape(text));
    let arguments: String = tick.argv.iter().map(|argument| format!("    {}\n", format_string(argument))).collect();
    let variables: String = tick
        .environment
        .iter()
        .map(|(name, value)| format!("    <key>{name}</key>{}\n", format_string(value)))
        .collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<!-- {MARKER} -->
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key>
  <array>
{arguments}  </array>
  <key>EnvironmentVariables</key>
  <dict>
{variables}  </dict>
  <key>StartInterval</key><integer>60</integer>
  <key>RunAtLoad</key><true/>
  <key>AbandonProcessGroup</key><true/>
</dict>
</plist>
"#
    )
}

pub fn parse_argv(plist: &str) -> Option<Vec<String>> {
    let array = plist.split_once("<array>")?.1.split_once("</array>")?.0;
    let strings = array.split("<string>").filter_map(|element| Some(element.split_once("</string>")?.0));
    strings.map(|text| Some(unescape(text).ok()?.into_owned())).collect()
}
