//! Decodes typed and pasted terminal input.

const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";

pub enum KeyEvent {
    Text(String),
    Paste(String),
    Enter,
    Escape,
    BackTab,
    Down,
    ClearLine,
    Interrupt,
    Other,
}

#[derive(Default)]
pub struct KeyDecoder {
    /// The start of a paste whose end has not arrived yet.
    pending_bytes: Vec<u8>,
}

impl KeyDecoder {
    /// Returns the keys that `bytes` completes.
    pub fn decode_keys(&mut self, bytes: &[u8]) -> Vec<KeyEvent> {
        self.pending_bytes.extend(bytes);
        std::iter::from_fn(|| self.decode_next_key()).collect()
    }

    fn decode_next_key(&mut self) -> Option<KeyEvent> {
        let decode_text = |bytes| String::from_utf8_lossy(bytes).replace('\r', "\n");
        let (key, length) = match self.pending_bytes.as_slice() {
            [] => return None,
            paste if paste.starts_with(PASTE_START) => {
                let end = memchr::memmem::find(paste, PASTE_END)?;
                (KeyEvent::Paste(decode_text(&paste[PASTE_START.len()..end])), end + PASTE_END.len())
            }
            [0x1b, b'[', b'B', ..] => (KeyEvent::Down, 3),
            [0x1b, b'[', b'Z', ..] => (KeyEvent::BackTab, 3),
            [0x1b] => (KeyEvent::Escape, 1),
            [b'\r', ..] => (KeyEvent::Enter, 1),
            [0x03, ..] => (KeyEvent::Interrupt, 1),
            [0x15, ..] => (KeyEvent::ClearLine, 1),
            [control, ..] if control.is_ascii_control() => (KeyEvent::Other, 1),
            typed => {
                let end = typed.iter().position(u8::is_ascii_control).unwrap_or(typed.len());
                (KeyEvent::Text(decode_text(&typed[..end])), end)
            }
        };
        self.pending_bytes.drain(..length);
        Some(key)
    }
}
