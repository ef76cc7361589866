//! The methods by which users start a client, none of which genesis could repeat.

use std::process::Command;

use super::prerequisites;
use super::real::RealClientFixture;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LaunchMethod {
    Wrapper,
    Npx,
    ShellList,
    /// In its own pid and mount namespaces, and as another user if the tests have the privilege for that.
    Sandbox,
}

impl LaunchMethod {
    pub const ALL: [LaunchMethod; 4] =
        [LaunchMethod::Wrapper, LaunchMethod::Npx, LaunchMethod::ShellList, LaunchMethod::Sandbox];

    /// Starts `command` with `variables` (`NAME=VALUE`), and returns the pane id. Any command that follows the client
    /// creates the file `deployed`.
    pub fn start(self, fixture: &RealClientFixture, name: &str, variables: &[&str], command: &[&str]) -> String {
        let (context, project) = (&fixture.context, fixture.context.get_path("project"));
        let start_with_prefix = |prefix_args: &[&str]| {
            context.tmux().start_session(name, &project, &[variables, prefix_args, command].concat())
        };
        match self {
            LaunchMethod::Wrapper => {
                start_with_prefix(&[&context.write_script("wrapper", "export TEAM=core\n\"$@\"\ntouch deployed")])
            }
            LaunchMethod::Npx => {
                let (npx, prefix) = (
                    prerequisites::find_or_install_program("npx", "npm", "node").unwrap(),
                    fixture.bin_directory.join("../.."),
                );
                start_with_prefix(&[
                    npx.to_str().unwrap(),
                    "--offline",
                    "--no",
                    "--prefix",
                    prefix.to_str().unwrap(),
                    "--",
                ])
            }
            LaunchMethod::ShellList => {
                let line = shlex::try_join([&["env"], variables, command].concat()).unwrap();
                context.type_into_shell(name, &project, &format!("{line}; touch deployed"))
            }
            LaunchMethod::Sandbox => {
                let isolation_args = ["unshare", "--pid", "--fork", "--mount-proc", "setpriv", "--no-new-privs"];
                let nobody_args = ["--reuid=65534", "--regid=65534", "--clear-groups"];
                let can_read = prerequisites::run_setup_command(
                    Command::new("setpriv").args(nobody_args).arg("ls").arg(&fixture.bin_directory),
                );
                let change_owner = || {
                    prerequisites::run_setup_command(
                        Command::new("chown").args(["-R", "65534"]).arg(context.get_path("")),
                    )
                };
                start_with_prefix(
                    &[
                        &isolation_args[..],
                        if can_read.and_then(|()| change_owner()).is_ok() { &nobody_args } else { &[] },
                    ]
                    .concat(),
                )
            }
        }
    }
}
