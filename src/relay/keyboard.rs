//! Multiplexes the input of the user and of genesis to the agent, without interleaving them.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::bytes::Regex;

use super::screen::ScreenModel;
use crate::host::protocol::InputPayload;

/// genesis sends no input this soon after a user's key, because the screen that it observed may not show that key.
const USER_KEY_GRACE_PERIOD: Duration = Duration::from_secs(1);
/// The maximum time for which the user's keys are buffered between a paste by genesis and its Enter.
const MAX_DEFERRAL: Duration = Duration::from_secs(2);

/// Matches input that the terminal generates itself: query responses, focus changes, and mouse motion without a button.
static TERMINAL_REPORT_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"(?x-u) ^(?: \x1b (?:
            \[ (?: [IO] | [?>][0-9;]* (?:[cunR]|\$y) | [0-9;]+ (?:[Rtn]|\$y) | <35;[0-9;]+M )
            | [\]P_] [^\x07\x1b]* (?:\x07|\x1b\\)
        ))+$",
    )
    .ok()
});

#[derive(Default)]
pub struct InputMultiplexer {
    /// The bytes that have not been written to the agent yet.
    pub queue: VecDeque<u8>,
    deferred_keys: Vec<u8>,
    pub deferred_until: Option<Instant>,
    key_at: Option<Instant>,
}

impl InputMultiplexer {
    /// Queues `bytes` from the user's terminal. Returns whether they are keys, and not a terminal report.
    pub fn forward_user_input(&mut self, bytes: &[u8], now: Instant) -> bool {
        let is_report = bytes.starts_with(b"\x1b")
            && TERMINAL_REPORT_PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(bytes));
        let is_key = !bytes.is_empty() && !is_report;
        if is_key {
            self.key_at = Some(now);
        }
        if is_key && self.deferred_until.is_some() {
            self.deferred_keys.extend(bytes)
        } else {
            self.queue.extend(bytes)
        }
        is_key
    }

    pub fn had_key_within(&self, duration: Duration, now: Instant) -> bool {
        self.key_at.is_some_and(|key_at| now - key_at < duration)
    }

    /// Queues `input` from genesis unless the user is typing, and returns whether it did. The error is the name of an
    /// unknown key.
    pub fn send_input(&mut self, input: &InputPayload, screen: &ScreenModel, now: Instant) -> Result<bool, String> {
        if self.deferred_until.is_none() && (self.had_key_within(USER_KEY_GRACE_PERIOD, now) || !self.queue.is_empty())
        {
            return Ok(false);
        }
        match input {
            InputPayload::Paste(text) => {
                let (open, close) = if screen.has_bracketed_paste() { ("\x1b[200~", "\x1b[201~") } else { ("", "") };
                self.queue.extend([open, &text.replace('\x1b', "").replace('\n', "\r"), close].concat().as_bytes());
                self.deferred_until = Some(now + MAX_DEFERRAL);
            }
            InputPayload::Keys(names) => {
                let encode =
                    |name: &String| encode_key(name, screen.has_application_cursor()).ok_or_else(|| name.clone());
                self.queue.extend(names.iter().map(encode).collect::<Result<String, _>>()?.as_bytes());
                // The user's keys are deferred slightly longer, because a client treats bytes in the same read as an
                // Enter as a paste.
                self.deferred_until = self.deferred_until.map(|_| now + USER_KEY_GRACE_PERIOD / 10);
            }
        }
        Ok(true)
    }

    pub fn flush_deferred_keys_if_due(&mut self, now: Instant) {
        if self.deferred_until.take_if(|until| *until <= now).is_some() && !self.deferred_keys.is_empty() {
            self.queue.extend(self.deferred_keys.drain(..));
            self.key_at = Some(now);
        }
    }

    /// Discards all pending input, so that a new agent does not receive input for the previous one.
    pub fn clear(&mut self) {
        *self = InputMultiplexer { key_at: self.key_at, ..InputMultiplexer::default() };
    }
}

/// Encodes the key with the tmux name `name`. Every client accepts these bytes, whichever key protocol it has enabled.
fn encode_key(name: &str, has_application_cursor: bool) -> Option<String> {
    let encode_cursor_key = |letter| format!("\x1b{}{letter}", if has_application_cursor { 'O' } else { '[' });
    Some(match name {
        "Enter" => "\r".into(),
        "Escape" => "\x1b".into(),
        "Tab" => "\t".into(),
        "BTab" => "\x1b[Z".into(),
        "BSpace" => "\x7f".into(),
        "Space" => " ".into(),
        "Up" => encode_cursor_key('A'),
        "Down" => encode_cursor_key('B'),
        "Right" => encode_cursor_key('C'),
        "Left" => encode_cursor_key('D'),
        _ => match name.as_bytes() {
            [b'M', b'-', ..] => format!("\x1b{}", encode_key(&name[2..], has_application_cursor)?),
            [b'C', b'-', letter] => char::from(letter & 0x1f).into(),
            [_] => name.into(),
            _ => return None,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::super::screen::ScreenSize;
    use super::*;

    fn drain_queue(keyboard: &mut InputMultiplexer) -> String {
        String::from_utf8(keyboard.queue.drain(..).collect()).unwrap()
    }

    #[test]
    fn user_keys_are_never_interleaved_with_injected_input() {
        let mut keyboard = InputMultiplexer::default();
        let mut screen = ScreenModel::new(ScreenSize::new(80, 24), 0);
        let start = Instant::now();
        let at = |milliseconds| start + Duration::from_millis(milliseconds);
        let (paste, enter) = (InputPayload::Paste("go\non\x1b[201~".into()), InputPayload::Keys(vec!["Enter".into()]));
        screen.process_output(b"\x1b[?2004h");

        keyboard.forward_user_input(b"a", at(0));
        assert_eq!(drain_queue(&mut keyboard), "a");
        assert_eq!(keyboard.send_input(&paste, &screen, at(900)), Ok(false));
        assert_eq!(keyboard.send_input(&paste, &screen, at(1100)), Ok(true));
        keyboard.forward_user_input(b"b", at(1200));
        keyboard.forward_user_input(b"\x1b[12;1R", at(1250));
        assert_eq!(keyboard.send_input(&enter, &screen, at(1300)), Ok(true));
        keyboard.flush_deferred_keys_if_due(at(1500));
        assert_eq!(drain_queue(&mut keyboard), "\x1b[200~go\ron[201~\x1b[201~\x1b[12;1R\rb");

        assert_eq!(keyboard.send_input(&paste, &screen, at(3000)), Ok(true));
        drain_queue(&mut keyboard);
        keyboard.forward_user_input(b"c", at(3100));
        keyboard.flush_deferred_keys_if_due(at(5000));
        assert_eq!(drain_queue(&mut keyboard), "c", "a key is not lost when no Enter comes");
        assert_eq!(keyboard.send_input(&enter, &screen, at(5100)), Ok(false));
    }

    #[test]
    fn terminal_reports_do_not_count_as_keys() {
        let is_key = |bytes: &str| InputMultiplexer::default().forward_user_input(bytes.as_bytes(), Instant::now());
        let reports =
            ["\x1b[I", "\x1b[?62;22c\x1b[?1u", "\x1b]11;rgb:0/0/0\x1b\\", "\x1bP>|x 1\x1b\\", "\x1b[<35;4;9M"];
        assert_eq!(reports.map(is_key), [false; 5]);
        assert_eq!(["\x1b", "\x1b[A", "\x1b[99;5u", "\x1b[<0;4;9M", "\x1b[Ix", "é"].map(is_key), [true; 6]);
    }
}
