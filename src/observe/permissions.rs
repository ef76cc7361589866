//! Tracks the user's latest choice of permissions, which the screen and the transcript each show only intermittently.

use serde::{Deserialize, Serialize};

use crate::agents::{ParsedScreen, TranscriptTail};
use crate::facts::Time;

/// The source from which the latest choice of a permission preset can be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PresetSource {
    /// The session's transcript, or its command line if it has no transcript.
    #[default]
    Transcript,
    /// Only the screen has shown the preset, under this name.
    Screen(String),
    /// A choice may have scrolled out of view while the session had no transcript.
    Unknown,
}

/// The permission state of one agent process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PermissionTracker {
    /// The mode in the transcript at the previous observation, with the time of its row.
    recorded_mode: Option<(String, Option<Time>)>,
    has_transcript: bool,
    pub preset: PresetSource,
    /// The screen has shown that the user selected a preset in this process.
    pub has_selected_preset: bool,
    pub launched_at: Option<Time>,
}

impl PermissionTracker {
    /// Returns the mode in `tail` if the process has recorded it since the previous call. An older mode may predate a
    /// change that only the screen has shown.
    pub fn take_new_mode<'t>(&mut self, tail: Option<&'t TranscriptTail>) -> Option<&'t str> {
        let tail = tail?;
        let mode = tail.permission_mode.as_deref()?;
        let previous = self.recorded_mode.replace((mode.into(), tail.permission_mode_at));
        let is_new = match previous {
            Some(previous) => Some(previous) != self.recorded_mode,
            None => tail.progressed_at >= self.launched_at,
        };
        is_new.then_some(mode)
    }

    /// Sets whether the current conversation has a transcript, which records each choice of a preset.
    pub fn set_has_transcript(&mut self, has_transcript: bool) {
        self.has_transcript = has_transcript;
        if has_transcript {
            self.preset = PresetSource::Transcript;
        }
    }

    /// Updates `preset` from `screen`. A model reply can imitate the selection notice, so the notice is trusted only
    /// before the first turn.
    pub fn observe_screen(&mut self, screen: &ParsedScreen) {
        if screen.input.is_none() || screen.is_end_hidden {
            return;
        }
        self.has_selected_preset |= screen.selected_preset.is_some();
        match &screen.selected_preset {
            Some(name) if screen.is_empty_conversation => self.preset = PresetSource::Screen(name.clone()),
            _ if self.has_transcript => {}
            Some(name) if self.preset != PresetSource::Screen(name.clone()) => self.preset = PresetSource::Unknown,
            _ if !screen.has_banner && (screen.has_turns || screen.reply_hash.is_some()) => {
                self.preset = PresetSource::Unknown;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::read_screen;
    use crate::rules::Rules;

    const BANNER: &str = "  >_ OpenAI Codex (v0.183.0)\n\n";
    const TURN: &str = "› Go\n\n• Done.\n\n  Worked for 1s • 13:32\n\n";
    const NOTICE: &str = "• Permission selection requested: Read Only\n\n";

    #[test]
    fn preset_without_transcript_is_known_only_if_no_selection_was_missed() {
        let rules = Rules::load_built_in();
        let read_only = PresetSource::Screen("Read Only".into());
        for (outputs, expected) in [
            (vec![[BANNER, TURN].concat()], PresetSource::Transcript),
            (vec![TURN.into()], PresetSource::Unknown),
            (vec![TURN.into(), BANNER.into()], PresetSource::Unknown),
            (vec![TURN.into(), [BANNER, NOTICE].concat()], read_only.clone()),
            (vec![[BANNER, NOTICE].concat(), [BANNER, NOTICE, TURN].concat()], read_only),
            (vec![[BANNER, TURN, NOTICE].concat()], PresetSource::Unknown),
        ] {
            let mut tracker = PermissionTracker::default();
            for output in &outputs {
                let capture = format!("{output}────\n› Ask Codex to do anything\n────\n  ? for shortcuts\n");
                tracker.observe_screen(&read_screen(&rules.agents["codex"], &capture));
            }
            assert_eq!(tracker.preset, expected, "{outputs:?}");
        }
    }
}
