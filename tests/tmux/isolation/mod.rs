//! A fault in one pane, path, file or channel does not affect the supervision of other sessions.

mod non_utf8;
mod relay;
mod special_files;
mod tmux_compatibility;
