//! Unpacks Debian packages whose services must not start.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::prerequisites::{
    Prerequisite, acquire_lock, build_apt_get_command, get_download_directory, print_uncaptured, run_setup_command,
};

/// Unpacks `debian_package` and returns the directory. The package is not installed, so its service does not start.
pub fn unpack_debian_package(debian_package: &str) -> Prerequisite<PathBuf> {
    let _lock = acquire_lock("packages");
    let root = get_download_directory().join(debian_package);
    if !root.exists() {
        print_uncaptured(&format!("unpacking {debian_package} for the tests"));
        let scratch = tempfile::tempdir_in(get_download_directory()).unwrap();
        let script = r#"apt-get download "$0" && dpkg-deb -x ./*.deb files"#;
        let download_package =
            || run_setup_command(Command::new("sh").args(["-c", script, debian_package]).current_dir(&scratch));
        download_package()
            .or_else(|_| run_setup_command(build_apt_get_command().arg("update")).and_then(|()| download_package()))?;
        fs::rename(scratch.path().join("files"), &root).unwrap();
    }
    Ok(root)
}
