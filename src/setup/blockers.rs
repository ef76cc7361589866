//! Finds the settings that prevent a client from running genesis's hooks or status line.

use std::path::Path;

use super::GenesisInvocation;
use super::client_settings::ConfigurableClient;
use super::layers::{ClientProcess, SettingsLayer, get_setting, read_settings_file};
use crate::agents::is_hook_trusted;
use crate::os::process;
use crate::rules::agent::ClientIntegration;

#[derive(Clone, Debug, PartialEq)]
pub struct IntegrationBlocker {
    pub kind: BlockerKind,
    /// A complete sentence that describes the cause.
    pub cause: String,
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlockerKind {
    /// No settings file that the client reads calls genesis.
    NotInstalled,
    Disabled,
    /// The hooks file is newer than the client's record of trusted hooks, so they may need another review.
    TrustOutdated,
}

/// The settings of one client process, as they affect genesis.
pub struct ClientSetup<'a> {
    client: ConfigurableClient<'a>,
    genesis: &'a GenesisInvocation,
    process: &'a ClientProcess,
    layers: Vec<SettingsLayer>,
}

impl<'a> ClientSetup<'a> {
    pub fn read(client: ConfigurableClient<'a>, genesis: &'a GenesisInvocation, process: &'a ClientProcess) -> Self {
        ClientSetup { client, genesis, process, layers: process.read_layers(client) }
    }

    /// Returns the blocker of each integration that the client has and cannot run.
    pub fn list_blockers(&self) -> Vec<(ClientIntegration, IntegrationBlocker)> {
        let status_line = self.client.settings.status_line.as_ref().map(|_| ClientIntegration::StatusLine);
        let integrations = [ClientIntegration::Hooks].into_iter().chain(status_line);
        integrations.filter_map(|integration| Some((integration, self.find_blocker(integration)?))).collect()
    }

    /// Returns the first blocker of `integration`. Blockers that `genesis init` cannot remove take precedence.
    fn find_blocker(&self, integration: ClientIntegration) -> Option<IntegrationBlocker> {
        self.find_managed_switch(integration)
            .or_else(|| self.find_general_switch(integration))
            .or_else(|| self.find_launch_switch(integration))
            .or_else(|| match integration {
                ClientIntegration::Hooks => self.find_missing_hooks().or_else(|| self.find_untrusted_hooks()),
                ClientIntegration::StatusLine => self.find_other_status_line(),
            })
    }

    fn calls_genesis(&self, layer: &SettingsLayer, integration: ClientIntegration) -> bool {
        let presence = self.client.get_install_status(&layer.settings, self.genesis);
        match integration {
            ClientIntegration::Hooks => presence.calls.iter().any(|call| call.command == "hook"),
            ClientIntegration::StatusLine => !presence.lacks_status_line,
        }
    }

    pub fn is_installed_by_administrator(&self, integration: ClientIntegration) -> bool {
        self.layers.iter().any(|layer| layer.is_managed && self.calls_genesis(layer, integration))
    }

    /// Returns the layer with the highest precedence that sets `key`.
    fn find_deciding_layer(&self, key: &str) -> Option<&SettingsLayer> {
        self.layers.iter().rfind(|layer| !get_setting(&layer.settings, key).is_null())
    }

    /// Finds a switch that only managed settings can set, and that exempts the managed hooks and status line.
    fn find_managed_switch(&self, integration: ClientIntegration) -> Option<IntegrationBlocker> {
        let mut switches = self.client.settings.managed_switches.iter();
        let (key, layer, disabled) = switches.find_map(|(key, disabled)| {
            let layer = self.find_deciding_layer(key).filter(|layer| layer.is_managed)?;
            let value = get_setting(&layer.settings, key);
            let is_set = *value == true || value.as_array().is_some_and(|items| items.contains(&"hooks".into()));
            (is_set && disabled.contains(&integration)).then_some((key, layer, disabled))
        })?;
        (!self.is_installed_by_administrator(integration)).then(|| IntegrationBlocker {
            kind: BlockerKind::Disabled,
            cause: format!("`{key}` in {} disables {}.", layer.origin, self.describe_integrations(disabled)),
            fix:
                "Ask your administrator to remove it, or to copy into the managed settings what `genesis init` adds to \
                  yours."
                    .into(),
        })
    }

    /// Finds a switch that any layer can set, and that disables both the hooks and the status line.
    fn find_general_switch(&self, integration: ClientIntegration) -> Option<IntegrationBlocker> {
        let table = self.client.settings;
        let switches = [(&table.off_switch, true), (&table.on_switch, false)];
        let (key, layer) = switches.into_iter().find_map(|(key, disabling_value)| {
            let key = key.as_ref()?;
            let layer = self.find_deciding_layer(key)?;
            (*get_setting(&layer.settings, key) == disabling_value).then_some((key, layer))
        })?;
        let disabled = self.describe_integrations(&[ClientIntegration::Hooks, ClientIntegration::StatusLine]);
        (layer.is_managed || !self.is_installed_by_administrator(integration)).then(|| IntegrationBlocker {
            kind: BlockerKind::Disabled,
            cause: format!("`{key}` in {} disables {disabled}.", layer.origin),
            fix: if layer.is_managed { "Ask your administrator to remove it." } else { "Remove it." }.into(),
        })
    }

    /// Finds a command-line flag or an environment variable that disables `integration`.
    fn find_launch_switch(&self, integration: ClientIntegration) -> Option<IntegrationBlocker> {
        let up = &self.client.agent.up;
        let flags = if integration == ClientIntegration::Hooks { &up.no_hooks } else { &up.no_status_line };
        let is_set = |name: &str| {
            let value = process::get_variable(&self.process.environment, name).unwrap_or_default();
            ["1", "true", "yes", "on"].iter().any(|truthy| value.eq_ignore_ascii_case(truthy))
        };
        let mut variables = self.client.settings.off_variables.iter();
        let variable = variables.find(|(name, disabled)| disabled.contains(&integration) && is_set(name));
        let switch = self.process.find_flag(flags).or(variable.map(|(name, _)| name))?;
        Some(IntegrationBlocker {
            kind: BlockerKind::Disabled,
            cause: format!("`{switch}` disables {}.", self.describe_integrations(&[integration])),
            fix: "Remove it, then restart the agent.".into(),
        })
    }

    fn find_missing_hooks(&self) -> Option<IntegrationBlocker> {
        let is_installed = self.layers.iter().any(|layer| self.calls_genesis(layer, ClientIntegration::Hooks));
        (!is_installed).then(|| self.build_missing_blocker(ClientIntegration::Hooks))
    }

    fn find_other_status_line(&self) -> Option<IntegrationBlocker> {
        let key = self.client.settings.status_line.as_ref()?;
        let Some(layer) = self.find_deciding_layer(key) else {
            return Some(self.build_missing_blocker(ClientIntegration::StatusLine));
        };
        if self.calls_genesis(layer, ClientIntegration::StatusLine) {
            return None;
        }
        if self.process.get_user_settings_path(self.client).is_some_and(|path| path == Path::new(&layer.origin)) {
            return Some(self.build_missing_blocker(ClientIntegration::StatusLine));
        }
        let fix = if layer.is_managed {
            "Ask your administrator to wrap it with `genesis statusline --wrap`."
        } else {
            "Start the agent with `genesis run` or `genesis up`, which wrap it."
        };
        let cause = format!("`{key}` in {} replaces genesis's status line.", layer.origin);
        Some(IntegrationBlocker { kind: BlockerKind::Disabled, cause, fix: fix.into() })
    }

    fn build_missing_blocker(&self, integration: ClientIntegration) -> IntegrationBlocker {
        let client_name = self.client.name;
        let cause = match integration {
            ClientIntegration::Hooks => format!("The settings of {client_name} have no hook that calls genesis."),
            ClientIntegration::StatusLine => {
                format!("The settings of {client_name} have no status line that calls genesis.")
            }
        };
        let skips_user_settings = self
            .process
            .get_user_settings_path(self.client)
            .is_some_and(|path| !self.process.list_settings_files(self.client).contains(&path));
        let fix = if skips_user_settings {
            "Remove the flag that makes it skip your user settings, then restart the agent."
        } else {
            "Run `genesis init`, then restart the agent."
        };
        IntegrationBlocker { kind: BlockerKind::NotInstalled, cause, fix: fix.into() }
    }

    /// Finds genesis hooks that the user has not reviewed, for a client that runs only reviewed hooks.
    fn find_untrusted_hooks(&self) -> Option<IntegrationBlocker> {
        let trust = self.client.settings.trust.as_ref()?;
        if self.process.find_flag(&trust.bypass_flags).is_some() {
            return None;
        }
        let hooks_path = self.process.get_user_settings_path(self.client)?;
        let config_path = self.process.get_config_path(self.client)?;
        let hook_settings = read_settings_file(self.client, &hooks_path).ok()?;
        let config = read_settings_file(self.client, &config_path).unwrap_or_default();
        let trust_records = get_setting(&config, &trust.table);
        let get_modified_time = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();

        let is_trusted = |(event, group_index, hook_index): (&String, usize, usize)| {
            is_hook_trusted(trust_records, &hooks_path, (event, group_index, hook_index))
        };
        let (kind, state) = if !self.client.locate_hooks(&hook_settings, self.genesis).into_iter().all(is_trusted) {
            (BlockerKind::Disabled, "are not trusted and enabled")
        } else if get_modified_time(&hooks_path) > get_modified_time(&config_path) {
            (BlockerKind::TrustOutdated, "may have changed since you trusted them")
        } else {
            return None;
        };
        let cause = format!("genesis's hooks in {} {state}. {}", hooks_path.display(), trust.effect);
        Some(IntegrationBlocker { kind, cause, fix: trust.fix.clone() })
    }

    fn describe_integrations(&self, integrations: &[ClientIntegration]) -> &'static str {
        let has_status_line = self.client.settings.status_line.is_some();
        match [ClientIntegration::Hooks, ClientIntegration::StatusLine]
            .map(|integration| integrations.contains(&integration))
        {
            [true, true] if has_status_line => "genesis's hooks and status line",
            [true, _] => "genesis's hooks",
            [false, _] => "genesis's status line",
        }
    }
}
