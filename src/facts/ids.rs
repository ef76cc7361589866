//! The identifiers of jobs, sessions, rules and conversations. Each is serialized as its bare value.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Identifies a job for the lifetime of the database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct JobId(pub u64);

impl JobId {
    pub fn next(self) -> JobId {
        JobId(self.0 + 1)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Defines a wrapper of `String` that can be read as a `str`, but must be created explicitly.
macro_rules! define_text_id {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        #[schemars(inline, description = "")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> $name {
                $name(text)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> $name {
                $name(text.to_owned())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<str> for $name {
            fn eq(&self, text: &str) -> bool {
                self.0 == text
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, text: &&str) -> bool {
                self.0 == *text
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

define_text_id! {
    /// Identifies a session. Unlike the session's name, it is stable across respawns and renames.
    SessionKey
}

impl SessionKey {
    const FLEET: &str = "(fleet)";

    /// Returns the key, which is also the name, under which the rules with `scope = "fleet"` run their jobs.
    pub fn for_fleet() -> SessionKey {
        SessionKey::FLEET.into()
    }

    pub fn is_fleet(&self) -> bool {
        self.0 == SessionKey::FLEET
    }
}

define_text_id! {
    /// The `ID` of a `[rule.ID]` table.
    RuleId
}

define_text_id! {
    /// The id that a client has given to a conversation.
    ConversationId
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn ids_are_serialized_as_their_bare_values() {
        let ids =
            (JobId(7), BTreeMap::from([(SessionKey::from("1-2-3"), RuleId::from("wedge"))]), ConversationId::from("c"));
        let json = r#"[7,{"1-2-3":"wedge"},"c"]"#;
        assert_eq!(serde_json::to_string(&ids).unwrap(), json);
        assert_eq!(ids, serde_json::from_str(json).unwrap());
    }
}
