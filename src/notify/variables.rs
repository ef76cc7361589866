//! The environment variables for sending notifications. A system scheduler sets no desktop or proxy variables, so
//! `init` saves the user's.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const DESKTOP_VARIABLES: [&str; 5] =
    ["DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];
/// In order of precedence.
pub(super) const PROXY_VARIABLES: [&str; 6] =
    ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
pub(super) const NO_PROXY_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
pub(super) const CERTIFICATE_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DeliveryEnvironment(pub(super) BTreeMap<String, String>);

impl DeliveryEnvironment {
    /// Returns the path of the saved variables. A proxy URL can contain a password, so they are in the state directory
    /// and not in a crontab.
    pub fn get_file_path(state_directory: &Path) -> PathBuf {
        state_directory.join("variables.json")
    }

    /// Returns the variables of this process that `init` saves.
    pub fn collect_for_saving() -> DeliveryEnvironment {
        DeliveryEnvironment::from_process(|name| {
            [&DESKTOP_VARIABLES[..], &PROXY_VARIABLES, &NO_PROXY_VARIABLES, &CERTIFICATE_VARIABLES]
                .concat()
                .contains(&name)
        })
    }

    /// Returns the variables for a delivery by this process. With a terminal it has the user's current variables, so
    /// the saved ones are ignored.
    pub fn load_for_current_process(state_directory: &Path) -> DeliveryEnvironment {
        let saved = if env::var_os("TERM").is_some() {
            DeliveryEnvironment::default()
        } else {
            DeliveryEnvironment::load_saved(state_directory)
        };
        saved.with_variables(DeliveryEnvironment::from_process(|_| true).0)
    }

    /// Returns the variables that a scheduled pass would have, regardless of the calling process.
    pub fn load_for_scheduled_pass(state_directory: &Path) -> DeliveryEnvironment {
        DeliveryEnvironment::load_saved(state_directory)
            .with_variables(DeliveryEnvironment::from_process(|name| ["PATH", "HOME"].contains(&name)).0)
    }

    pub fn with_variables(mut self, variables: impl IntoIterator<Item = (String, String)>) -> DeliveryEnvironment {
        self.0.extend(variables);
        self
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn from_process(is_included: impl Fn(&str) -> bool) -> DeliveryEnvironment {
        let variables =
            env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        DeliveryEnvironment(variables.filter(|(name, _)| is_included(name)).collect())
    }

    fn load_saved(state_directory: &Path) -> DeliveryEnvironment {
        crate::os::file::read_json(&DeliveryEnvironment::get_file_path(state_directory)).unwrap_or_default()
    }
}
