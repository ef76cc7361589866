//! A `run` action that blocks until the test releases it.

use super::TestContext;

pub struct BlockingAction<'a> {
    context: &'a TestContext,
    name: &'static str,
}

impl TestContext {
    /// Declares a blocking action called `name` in the rules.
    pub fn declare_blocking_action(&self, name: &'static str) -> BlockingAction<'_> {
        let body = "echo >> \"$0.entered\"; while [ -e \"$0\" ]; do sleep 0.02; done";
        let lock_path = self.write_file(&format!("gates/{name}"), "");
        self.write_file(&format!("gates/{name}.entered"), "");
        self.write_rules(
            name,
            &format!("[action.{name}]\nkind = 'run'\ncommand = ['sh', '-c', '{body}', {lock_path:?}]"),
        );
        BlockingAction { context: self, name }
    }
}

impl BlockingAction<'_> {
    /// Returns how many times the action has started.
    pub fn count_starts(&self) -> usize {
        self.context.read_file(&format!("gates/{}.entered", self.name)).len()
    }

    #[track_caller]
    pub fn wait_for_start(&self) {
        self.context.wait_until(&format!("{} runs", self.name), || self.count_starts() > 0);
    }

    pub fn release(&self) {
        std::fs::remove_file(self.context.get_path(&format!("gates/{}", self.name))).unwrap();
    }
}
