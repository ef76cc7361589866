//! Hashes that are stored and compared later. They are FNV-1a over bytes that do not depend on the compiler or the
//! platform.

use std::hash::Hasher;

use fnv::FnvHasher;
use serde::Serialize;

/// Hashes the JSON serialization of `value`.
pub fn hash_json(value: impl Serialize) -> u64 {
    hash_parts(&[&serde_json::to_vec(&value).unwrap_or_default()])
}

/// Hashes the UTF-8 bytes of `text`, followed by 0xff, which UTF-8 never contains. Directory names and the receipt of
/// `init` depend on this value.
pub fn hash_text(text: &str) -> u64 {
    hash_parts(&[text.as_bytes(), &[0xff]])
}

pub fn hash_bytes(bytes: &[u8]) -> u64 {
    hash_parts(&[bytes])
}

/// Hashes `text` without its whitespace, so that line wrapping does not change the result.
pub fn hash_without_whitespace(text: &str) -> u64 {
    hash_text(&text.split_whitespace().collect::<String>())
}

/// Hashes the first 64 letters of `text`, so that neither line wrapping nor Markdown rendering changes the result.
pub fn hash_leading_letters(text: &str) -> u64 {
    hash_text(&text.chars().filter(|character| character.is_alphabetic()).take(64).collect::<String>())
}

fn hash_parts(parts: &[&[u8]]) -> u64 {
    let mut hasher = FnvHasher::default();
    for part in parts {
        hasher.write(part);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hash_values_are_stable() {
        assert_eq!(hash_json(("a", 1, None::<u8>)), 0x7791fc35043a5ba0);
        assert_eq!([hash_text("ab"), hash_without_whitespace(" a\n b")], [0xe7202e190542452f; 2]);
    }
}
