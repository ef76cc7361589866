//! The output file of `genesis metrics`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::TestContext;

#[test]
fn output_file_is_replaced_atomically_even_with_invalid_rules() {
    let context = TestContext::new();
    context.write_rules("broken", "[rule");
    let path = context.write_file("textfiles/genesis.prom", "old");
    let old_inode = fs::metadata(&path).unwrap().ino();

    assert_eq!(context.run_genesis(&["metrics", "--output", "textfiles/genesis.prom"]).assert_success().stdout, "");

    let metadata = fs::metadata(&path).unwrap();
    assert!(metadata.ino() != old_inode && metadata.mode() & 0o777 == 0o644);
    assert!(context.read_file("textfiles/genesis.prom").contains("\ngenesis_rules_valid 0\n"));
    for invalid_path in ["textfiles", "missing/genesis.prom"] {
        assert!(
            context
                .run_genesis(&["metrics", "--output", invalid_path])
                .assert_exit_code(2)
                .stderr
                .contains(invalid_path)
        );
    }
    assert_eq!(context.read_files("textfiles").len(), 1);
}
