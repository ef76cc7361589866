//! The user's terminal.

use std::io;

use rustix::io::Errno;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, Winsize, tcgetattr, tcgetwinsize, tcsetattr};

/// The user's terminal. Its original mode is restored on drop.
pub struct Console {
    pub original_mode: Termios,
}

impl Console {
    pub fn open() -> io::Result<Console> {
        Ok(Console { original_mode: tcgetattr(stdin())? })
    }

    /// Switches to raw mode, because the agent's pseudo-terminal applies the line discipline.
    pub fn enable_raw_mode(&self) {
        let mut raw = self.original_mode.clone();
        raw.make_raw();
        if let Err(error) = tcsetattr(stdin(), OptionalActions::Now, &raw) {
            tracing::debug!("cannot switch the terminal to raw mode: {error:#}");
        }
    }

    pub fn restore_mode(&self) {
        if let Err(error) = tcsetattr(stdin(), OptionalActions::Now, &self.original_mode) {
            tracing::debug!("cannot restore the terminal's mode: {error:#}");
        }
    }

    pub fn get_size(&self) -> Winsize {
        tcgetwinsize(stdout()).unwrap_or(Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 })
    }

    /// Reads the user's input into `buffer`. Returns `None` once the terminal has hung up.
    pub fn read_input<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        match rustix::io::read(stdin(), &mut *buffer) {
            Err(Errno::INTR | Errno::AGAIN) => Some(&[]),
            Ok(0) | Err(_) => None,
            Ok(length) => Some(&buffer[..length]),
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.restore_mode();
    }
}
