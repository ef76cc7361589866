//! The real terminal of the fake client's process.

use std::io::Write;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use crate::model::{FakeScreen, KeyDecoder, KeyEvent};

/// Keeps the terminal in raw mode, on the alternate screen and with bracketed paste, until it is dropped.
pub struct RawTerminal {
    original_mode: Termios,
    decoder: KeyDecoder,
}

impl RawTerminal {
    pub fn open() -> Self {
        let original_mode = tcgetattr(std::io::stdin()).expect("stdin must be a terminal");
        let mut raw_mode = original_mode.clone();
        raw_mode.make_raw();
        tcsetattr(std::io::stdin(), OptionalActions::Now, &raw_mode).unwrap();
        write_output("\x1b[?1049h\x1b[?2004h\x1b[?25l");
        Self { original_mode, decoder: KeyDecoder::default() }
    }

    /// Waits up to `timeout` for input, and returns the decoded keys. Returns `None` once the terminal is closed.
    pub fn read_keys(&mut self, timeout: Duration) -> Option<Vec<KeyEvent>> {
        let stdin = std::io::stdin();
        let poll_timeout = Timespec::try_from(timeout).unwrap();
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&poll_timeout)) != Ok(1) {
            return Some(Vec::new());
        }
        let mut buffer = [0; 65536];
        let length = rustix::io::read(&stdin, &mut buffer).ok().filter(|length| *length > 0)?;
        Some(self.decoder.decode_keys(&buffer[..length]))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        write_output("\x1b[?25h\x1b[?2004l\x1b[?1049l");
        ignore_hangup(tcsetattr(std::io::stdin(), OptionalActions::Now, &self.original_mode).map_err(Into::into));
    }
}

pub fn draw_screen(screen: &FakeScreen) {
    let Ok(size) = rustix::termios::tcgetwinsize(std::io::stdout()) else { return };
    let rows = screen.render_rows(size.ws_col.into(), size.ws_row.into());
    write_output(&format!("\x1b[H\x1b[2K{}", rows.join("\r\n\x1b[2K")));
}

pub fn write_output(text: &str) {
    let mut terminal = std::io::stdout().lock();
    ignore_hangup(terminal.write_all(text.as_bytes()).and_then(|()| terminal.flush()));
}

/// Panics on any error but those of a terminal that has been closed, after which the client must still shut down.
fn ignore_hangup(result: std::io::Result<()>) {
    use rustix::io::Errno;
    if let Err(error) = result {
        let is_hangup =
            matches!(Errno::from_io_error(&error), Some(Errno::IO | Errno::NXIO | Errno::NOTTY | Errno::PIPE));
        assert!(is_hangup, "cannot write to the terminal: {error}");
    }
}
