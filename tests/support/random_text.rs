//! Text that no pattern knows.

use fastrand::Rng;

/// Generates `count` pronounceable words. Each starts with `zu`, so that none is a word of an error message.
pub fn generate_words(random: &mut Rng, count: usize) -> String {
    let mut generate_syllable =
        || ["bdgkmv", "aiou"].map(|letters| random.choice(Vec::from_iter(letters.chars())).unwrap());
    let words =
        (0..count).map(|_| format!("zu{}", String::from_iter([generate_syllable(), generate_syllable()].concat())));
    Vec::from_iter(words).join(" ")
}
