//! Runs git in a test's directories, without any user configuration.

use super::{CommandOutput, TestContext, prerequisites};

impl TestContext {
    /// Runs git in `directory`, and returns its trimmed stdout. Only this call has an identity.
    #[track_caller]
    pub fn run_git(&self, directory: &str, args: &[&str]) -> String {
        let mut git = self.build_program_command(&self.get_path_string("bin/git"));
        git.current_dir(self.get_path(directory)).args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
        CommandOutput::from_command(git.args(args)).assert_success().stdout.trim_end().to_owned()
    }

    /// Puts git on the context's `PATH`, and creates a repository without a commit in `project`.
    pub fn create_repository(&self) {
        let program = prerequisites::require(prerequisites::find_or_install_program("git", "git", "git"));
        std::os::unix::fs::symlink(program, self.get_path("bin/git")).unwrap();
        self.run_git("project", &["init", "--initial-branch", "main"]);
    }

    /// Writes `files` in `project`, and commits everything there.
    pub fn commit_files(&self, files: &[(&str, &str)]) {
        for (path, text) in files {
            self.write_file(&format!("project/{path}"), text);
        }
        self.run_git("project", &["add", "."]);
        self.run_git("project", &["commit", "--allow-empty", "--message", "Add files"]);
    }

    /// Returns the refs that the cookbook's checkpoint recipe has created, oldest first.
    pub fn list_checkpoints(&self) -> Vec<String> {
        let refs = self.run_git("project", &["for-each-ref", "--format=%(refname)", "refs/checkpoints"]);
        refs.lines().map(String::from).collect()
    }
}
