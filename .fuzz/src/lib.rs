//! The built-in rules, shared by the fuzz targets.

use std::sync::LazyLock;

use genesis::rules::Rules;

pub static RULES: LazyLock<Rules> = LazyLock::new(Rules::load_built_in);
