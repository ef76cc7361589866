//! Finds or installs the programs that tests need. A test fails if one is unavailable.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// A prerequisite, or the reason why it is unavailable.
pub type Prerequisite<T> = Result<T, String>;

pub static TMUX: LazyLock<Prerequisite<PathBuf>> = LazyLock::new(|| find_or_install_program("tmux", "tmux", "tmux"));

/// Returns the prerequisite, or fails the calling test with the reason why it is unavailable.
#[track_caller]
pub fn require<T>(prerequisite: Prerequisite<T>) -> T {
    match prerequisite {
        Ok(value) => value,
        Err(reason) => panic!("a prerequisite of this test is unavailable: {reason}"),
    }
}

/// Prints `line` to stderr. Unlike `eprintln!`, this is not captured by the test harness.
pub fn print_uncaptured(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Returns the directory for downloads. Cargo sets `CARGO_TARGET_TMPDIR` only for the tests in `tests/`.
pub fn get_download_directory() -> &'static Path {
    Path::new(option_env!("CARGO_TARGET_TMPDIR").unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tmp")))
}

/// Acquires the lock `name`, which excludes other threads and test runs until the returned file is dropped.
pub fn acquire_lock(name: &str) -> File {
    let directory = get_download_directory();
    fs::create_dir_all(directory).unwrap();
    let file = File::create(directory.join(format!("{name}.lock"))).unwrap();
    file.lock().unwrap();
    file
}

/// Returns the path of the program `name`, after installing its Debian or Homebrew package if it is missing.
pub fn find_or_install_program(name: &str, debian_package: &str, homebrew_package: &str) -> Prerequisite<PathBuf> {
    let _lock = acquire_lock("packages");
    if let Some(path) = find_program(name) {
        return Ok(path);
    }
    print_uncaptured(&format!(
        "The tests need {name}, and will now install the package {debian_package} with apt-get, or {homebrew_package} with brew."
    ));
    install_package(debian_package, homebrew_package)
        .map_err(|reason| format!("{name} is missing and cannot be installed: {reason}"))?;
    find_program(name).ok_or_else(|| format!("{name} was installed, but is not on PATH"))
}

/// Runs a setup `command` to completion, and returns its stderr as the error if it fails.
pub fn run_setup_command(command: &mut Command) -> Prerequisite<()> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| format!("{command:?}: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr).trim()))
}

fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    directories.map(|directory| directory.join(name)).find(|candidate| candidate.is_file())
}

fn install_package(debian_package: &str, homebrew_package: &str) -> Prerequisite<()> {
    if find_program("apt-get").is_some() {
        run_setup_command(build_apt_get_command().arg("update"))?;
        run_setup_command(build_apt_get_command().args(["install", "--yes", "--no-install-recommends", debian_package]))
    } else if find_program("brew").is_some() {
        run_setup_command(Command::new("brew").args(["install", homebrew_package]))
    } else {
        Err("there is neither apt-get nor brew".into())
    }
}

pub fn build_apt_get_command() -> Command {
    // `sudo -n` fails instead of prompting for a password.
    let sudo_prefix: &[&str] = if rustix::process::geteuid().is_root() { &[] } else { &["sudo", "-n"] };
    let mut command = Command::new("env");
    command.args(sudo_prefix).args(["env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]);
    command
}
