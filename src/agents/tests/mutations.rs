//! No corrupted screen makes a screen parser panic.

use fastrand::Rng;

use super::*;

fn read_recorded_screens() -> Vec<Vec<u8>> {
    let files = walkdir::WalkDir::new(get_recording_path("")).sort_by_file_name().into_iter().map(Result::unwrap);
    let screens = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "ansi"));
    screens.map(|file| std::fs::read(file.path()).unwrap()).collect()
}

fn mutate_screen(screen: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let mut pick_range = |bytes: &[u8]| {
        let start = rng.usize(..=bytes.len());
        start..bytes.len().min(start + rng.usize(..200))
    };
    let (screen_range, donor_range) = (pick_range(screen), pick_range(donor));
    match rng.u8(..6) {
        0 => screen.truncate(screen_range.start),
        1 => {
            screen.drain(..screen_range.start);
        }
        2 => {
            screen.drain(screen_range);
        }
        3 => screen.insert(screen_range.start, b'\n'),
        4 => rng.fill(&mut screen[screen_range]),
        _ => {
            screen.splice(screen_range, donor[donor_range].iter().copied());
        }
    }
}

/// Parses `bytes` with every agent's screen parser, and returns how many found a state.
fn count_recognizing_agents(bytes: &[u8]) -> usize {
    let text = String::from_utf8_lossy(bytes);
    let finds_state = |agent: &&AgentConfig| read_screen(agent, &text).state.is_some();
    RULES.agents.values().filter(finds_state).count()
}

#[test]
fn mutated_recording_is_parsed_without_panic() {
    let screens = read_recorded_screens();
    let mut rng = Rng::with_seed(1);
    let mut recognized_count = 0;
    for mut screen in screens.iter().cloned() {
        for _ in 0..3 {
            mutate_screen(&mut screen, &screens[rng.usize(..screens.len())], &mut rng);
            recognized_count += count_recognizing_agents(&screen);
        }
    }
    assert!(recognized_count > screens.len() / 2, "too few mutated screens had a state: {recognized_count}");
}

#[test]
fn arbitrary_bytes_show_no_state() {
    let mut rng = Rng::with_seed(2);
    for length in 0..500 {
        let mut bytes = vec![0; length];
        rng.fill(&mut bytes);
        assert_eq!(count_recognizing_agents(&bytes), 0, "{bytes:?}");
    }
}
