//! Fuzzes the parsing of an agent's command line. Newlines separate the arguments.

#![no_main]

use genesis::agents::{self, HeadlessCommand, RelaunchOptions};
use genesis_fuzz::RULES;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let argv = Vec::from_iter(text.split('\n').map(String::from));
    let Some((id, _)) = agents::identify_command(&RULES, &argv) else { return };
    let agent = &RULES.agents[id];
    let options = RelaunchOptions {
        resume: Some("c1"),
        model: Some("m1"),
        is_model_changed: true,
        permission_mode: Some("plan"),
        permissions: None,
        is_mid_turn: false,
    };
    drop((agents::find_prompt_flag_value(agent, &argv), agents::find_working_directory(agent, &argv)));
    drop(
        agents::build_relaunch_argv(agent, &argv, options)
            .and_then(|argv| agents::resolve_flag_paths(agent, &argv, |path| Ok(path.into()))),
    );
    drop(agents::build_wrapped_relaunch(agent, &argv, &argv, options));
    drop(HeadlessCommand::find(&RULES, &argv).map(|command| command.build_next_turn(Some("c1")).to_argv()));
});
