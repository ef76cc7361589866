use proptest::prelude::*;

use super::*;
use crate::facts::{AgentState, Facts, SignedDuration};

fn build_facts() -> Facts {
    let mut facts = Facts::default();
    facts.set(Fact::State, AgentState::Idle);
    facts.set(Fact::Cwd, "/srv/mono/api");
    facts.set(Fact::QuietFor, SignedDuration::from_mins(90));
    facts.set(Fact::Generation, 3);
    facts
}

fn try_compile_source(source: &str) -> Result<Expr, Vec<SourceError>> {
    ParsedExpr::new(source).map_err(|error| vec![error])?.check_types(None, &LetScope::new())
}

fn compile_source(source: &str) -> Expr {
    try_compile_source(source).unwrap_or_else(|errors| panic!("{source}: {errors:?}"))
}

fn evaluate_source(source: &str) -> String {
    compile_source(source).evaluate(&build_facts()).to_string()
}

#[test]
fn operators_have_their_usual_meaning_and_precedence() {
    for (source, expected) in [
        ("1 + 2 * 3 - 4 / 2", "5"),
        ("10 - 3 - 2", "5"),
        ("-(1 + 2) * 2", "-6"),
        ("session.generation % 2 == 1", "true"),
        ("true or false and false", "true"),
        ("not session.generation == 4 and true", "true"),
        ("session.quiet_for == 1h30m", "true"),
        ("session.quiet_for == 1h 30m and 90 s == 1 min 30 sec and 2 minutes > 5s and 5 in [5]", "true"),
        ("2 * 45s + 1d", "1d1m30s"),
        ("session.quiet_for / 30m", "3"),
        ("min(5m, 30s * session.generation)", "1m30s"),
        ("max(1, 140_000, 2)", "140000"),
        ("session.state in ['busy', \"idle\",]", "true"),
        ("session.state not in ['busy']", "true"),
        (r#"session.cwd matches "^/srv/\w+/api$""#, "true"),
        ("if(session.cwd contains '/mono', 55, 70)", "55"),
        (r#""say \"hi\"" contains '"hi"'"#, "true"),
    ] {
        assert_eq!(evaluate_source(source), expected, "{source}");
    }
}

#[test]
fn unknown_is_neither_false_nor_zero() {
    for (source, expected) in [
        ("context.tokens < 5", "unknown"),
        ("context.tokens != 5", "unknown"),
        ("not session.attended", "unknown"),
        ("session.attended and true", "unknown"),
        ("session.attended and false", "false"),
        ("session.attended or true", "true"),
        ("session.attended or false", "unknown"),
        ("error.class in ['none']", "unknown"),
        ("if(session.attended, 1, 1)", "unknown"),
        ("min(context.tokens, 1)", "unknown"),
        ("1 / 0", "unknown"),
        ("36500d * 1000000", "unknown"),
        ("known(context.tokens)", "false"),
        ("known(session.cwd)", "true"),
    ] {
        assert_eq!(evaluate_source(source), expected, "{source}");
    }
}

#[test]
fn coalesce_replaces_only_unknown_and_binds_tighter_than_a_comparison() {
    for (source, expected) in [
        ("session.generation ?? 9", "3"),
        ("context.tokens ?? 9", "9"),
        ("context.tokens ?? context.used", "unknown"),
        ("context.tokens ?? context.used ?? -1", "-1"),
        ("context.tokens ?? 0 > 5", "false"),
        ("5 < context.tokens ?? 9", "true"),
        ("(context.tokens ?? 1) + 2", "3"),
        ("(context.tokens + 1) ?? (2 * 3)", "6"),
        ("not session.attended ?? false", "true"),
        ("session.attended ?? true and false", "false"),
        ("(context.tokens > 5) ?? true", "true"),
        ("(session.generation > 5) ?? true", "false"),
        ("error.class ?? 'none' in ['none']", "true"),
        ("session.model ?? '' not contains 'opus'", "true"),
    ] {
        assert_eq!(evaluate_source(source), expected, "{source}");
    }
}

#[test]
fn coalesce_keeps_a_screen_fact_unknown_while_the_screen_is_skipped() {
    let mut facts = build_facts();
    facts.mark_screen_skipped();
    for (source, expected) in [
        ("session.shells ?? 0 > 0", None),
        ("(session.shells > 0 or session.generation == 3) ?? false", Some(true)),
        ("context.tokens ?? 0 > 0", Some(false)),
    ] {
        assert_eq!(compile_source(source).evaluate_condition(&facts), expected, "{source}");
    }
}

#[test]
fn case_equals_nested_if_for_every_truth_value() {
    let conditions = ["true", "false", "session.attended"];
    for (first, second) in conditions.iter().flat_map(|first| conditions.map(|second| (first, second))) {
        assert_eq!(
            evaluate_source(&format!("case({first}, 1, {second}, 2, 3)")),
            evaluate_source(&format!("if({first}, 1, if({second}, 2, 3))")),
            "{first}, {second}"
        );
    }
    assert_eq!(evaluate_source("case(false, 1, true, 2, true, 3, 4,)"), "2");
    assert_eq!(evaluate_source("case(false, 1, false, 2, 3)"), "3");
    assert_eq!(evaluate_source("case(session.attended, 1, true, 2, 3)"), "unknown");
}

#[test]
fn misuse_of_coalesce_or_case_has_one_error_with_a_fix() {
    for (source, expected_help) in [
        ("context.tokens ?? 0 + context.used ?? 0 > 5", "add parentheses"),
        ("(context.tokens) * 2 ?? 0", "add parentheses"),
        ("session.state == 'idle' ?? false", "`(a > b) ?? false`"),
        ("context.tokens > context.used ?? false", "`(a > b) ?? false`"),
        ("session.age ?? 0", "`0s`"),
        ("coalesce(context.tokens, 0)", "`a ?? b`"),
        ("session.attended ? 1 : 2", "`if(condition, a, b)`"),
        ("case(true, 1, false, 2)", "default)"),
        ("case(1)", "default)"),
        ("case(true, 1, 5, 2, 3)", "compare it"),
        ("case(true, 1m, false, 2, 3m)", "`2m`"),
    ] {
        let errors = try_compile_source(source).expect_err(source);
        assert!(errors.len() == 1 && errors[0].help.as_ref().unwrap().contains(expected_help), "{source}: {errors:?}");
    }
}

#[test]
fn satisfiability_accounts_for_defaults_and_branches() {
    for (source, expected) in [
        ("session.shells ?? 0 > 5 and session.shells ?? 0 < 3", false),
        ("session.shells ?? 0 < 0", false),
        ("session.attended ?? false and not session.attended", false),
        ("case(session.attended, false, session.shells > 0, false, session.attended)", false),
        ("session.shells ?? -1 < 0", true),
        ("session.shells ?? context.tokens == 7 and not known(session.shells)", true),
        ("(session.shells > context.tokens) ?? false", true),
        ("(session.cwd contains 'a') ?? false", true),
        ("case(session.attended, false, session.shells > 0, true, false)", true),
    ] {
        assert_eq!(compile_source(source).is_satisfiable(None, |_| true), expected, "{source}");
    }
}

#[test]
fn causes_are_only_the_clauses_that_determine_the_value() {
    let [state, generation] = [r#"session.state = "idle""#, "session.generation = 3"];
    for (source, expected) in [
        ("session.generation == 3 and session.state == 'busy' or session.state == 'idle'", vec![state]),
        ("session.attended or session.generation == 3", vec![generation]),
        ("session.generation == 3 and session.state == 'idle'", vec![generation, state]),
        ("session.generation == 3 and session.attended", vec!["session.attended = unknown"]),
        ("not (session.generation == 3 and session.state == 'busy')", vec![state]),
        ("(session.attended or session.generation == 3) ?? false", vec![generation]),
        ("session.attended ?? true", vec!["session.attended = unknown"]),
        ("case(session.state == 'busy', false, session.generation == 3, true, session.attended)", vec![generation]),
        ("if(session.state == 'busy', session.attended, session.generation == 3)", vec![state, generation]),
    ] {
        assert_eq!(compile_source(source).list_causes(&build_facts()), expected, "{source}");
    }
}

#[test]
fn placeholder_can_have_a_default() {
    let source = r#"{session.model ?? "none"} {session.generation??0} {{a ?? b}} ${a ?? b} {a ?? {}}"#;
    let template = Template::new(source, &LetScope::new()).unwrap();
    assert_eq!(template.render(&build_facts()), "none 3 {a ?? b} ${a ?? b} {a ?? {}}");
    assert_eq!(template.find_unknown_placeholder(&build_facts()), None);
    assert_eq!(Template::new("at {session.age ?? 5}", &LetScope::new()).unwrap_err()[0].span, 19..20);
}

#[test]
fn only_a_name_in_braces_is_a_placeholder() {
    let source = r#"{session.cwd} ${HOME} ${session.generation} {"a":{"b":1}} {{print}} {}"#;
    let template = Template::new(source, &LetScope::new()).unwrap();
    assert_eq!(template.render(&build_facts()), r#"/srv/mono/api ${HOME} $3 {"a":{"b":1}} {print} {}"#);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 3_000, ..Default::default() })]

    #[test]
    fn any_source_yields_a_value_or_an_error_with_a_valid_span(
        source in r#"( |\(|\)|\[|\]|,|\{|\}|"|'|\\|é|1|2m|1e308|-|\*|/|<|==|\?\?|case|if|min|known|not|and|in|matches|true|session\.state|error\.at){0,14}"#
    ) {
        let scope = LetScope::new();
        let condition = ParsedExpr::new(&source).map_err(|error| vec![error]).and_then(|parsed| parsed.check_types(None, &scope));
        let error_lists = [
            condition.map(|expr| expr.explain_clauses(&build_facts())).err(),
            Template::new(&source, &scope).map(|template| template.render(&build_facts())).err(),
        ];
        for errors in error_lists.into_iter().flatten() {
            prop_assert!(!errors.is_empty());
            prop_assert!(errors.iter().all(|error| source.get(error.span.clone()).is_some()));
        }
    }
}
