//! Error signatures and reset times.

use super::*;
use crate::facts::{FactValue, SignedDuration, Time};
use crate::rules::{RuleDiagnostic, RuleFile, ValidationLevel};

/// A Saturday.
const OBSERVED_AT: &str = "2027-01-02T01:00:00Z";

fn parse_time(text: &str) -> Time {
    text.parse().unwrap()
}

fn parse_reset_time(text: &str, zone: &str) -> Option<Time> {
    reset::parse_reset_time(text, parse_time(OBSERVED_AT), Some(zone), RULES.settings.reset_slack)
}

/// Returns the agent, class, reset time and text of each recorded error message.
fn read_messages() -> Vec<[String; 4]> {
    read_table("messages.tsv")
}

fn read_table(file: &str) -> Vec<[String; 4]> {
    let parse_row = |line: &str| line.split('\t').map(String::from).collect::<Vec<_>>().try_into().unwrap();
    read_recording(file).lines().skip(1).map(parse_row).collect()
}

/// Returns `text` wrapped to `width` in two ways: at word boundaries, and at any character.
fn wrap_text(text: &str, width: usize) -> [Vec<String>; 2] {
    let characters: Vec<char> = text.chars().collect();
    let word_wrapped =
        textwrap::wrap(text, textwrap::Options::new(width).word_separator(textwrap::WordSeparator::AsciiSpace))
            .into_iter()
            .map(String::from)
            .collect();
    [word_wrapped, characters.chunks(width).map(String::from_iter).collect()]
}

/// Returns a screen with the error `lines` above the empty input box, as `agent` renders it.
fn render_error_screen(agent: &str, lines: &[String]) -> String {
    let separator = "─".repeat(40);
    match agent {
        "claude" => render_screen(&format!("❯ go\n  ⎿  {}", lines.join("\n     "))),
        "codex" => format!(
            "› go\n\n■ {}\n\n{separator}\n› Ask Codex to do anything\n{separator}\n  gpt-5.2-codex default\n",
            lines.join("\n")
        ),
        _ => format!(
            " > go\n\n✕ {}\n\nℹ This request failed.\n\n{:>39}\n{separator}\n Shift+Tab to accept edits\n\n \
             >   Type your message or @path/to/file\n\n workspace (/directory)\n /home/dev/project\n",
            lines.join("\n  "),
            "? for shortcuts"
        ),
    }
}

#[test]
fn every_message_is_read_at_every_width() {
    for [agent, class, resets_at, text] in read_messages() {
        for lines in (5..=220).flat_map(|width| wrap_text(&text, width)) {
            let mut facts = Facts::default();
            set_facts_from_error(&RULES, &agent, &lines.join("\n  "), parse_time(OBSERVED_AT), &mut facts);
            assert_eq!(facts[Fact::ErrorClass].to_string(), class, "{lines:?}");
            assert_eq!(facts[Fact::ResetsAt].as_time(), resets_at.parse().ok(), "{lines:?}");
        }
    }
}

#[test]
fn every_message_is_read_from_its_clients_screen() {
    for [agent, class, resets_at, text] in read_messages() {
        for lines in (40..=220).flat_map(|width| wrap_text(&text, width - 5)) {
            let screen = read_screen(&RULES.agents[&agent], &render_error_screen(&agent, &lines));
            let evidence = SessionEvidence {
                screen: Some(&screen),
                now: Some(parse_time(OBSERVED_AT)),
                time_zone: Some(""),
                ..SessionEvidence::default()
            };
            let facts = evaluate_evidence(&RULES, &agent, evidence, &mut ErrorClassification::default()).facts;
            assert_eq!(facts[Fact::ErrorClass].to_string(), class, "{lines:?}");
            assert_eq!(facts[Fact::ResetsAt].as_time(), resets_at.parse().ok(), "{lines:?}");
        }
    }
}

#[test]
fn every_message_from_the_client_binaries_is_classified() {
    let mut mismatches = std::collections::BTreeSet::new();
    for [agent, class, resets_at, text] in read_table("../reports/wordings.tsv") {
        for lines in [37, 80, 1000].into_iter().flat_map(|width| wrap_text(&text, width)) {
            let facts = build_error_facts(&agent, &lines.join("\n  "));
            let found = (facts[Fact::ErrorClass].to_string(), facts[Fact::ResetsAt].as_time());
            if found != (class.clone(), resets_at.parse().ok()) {
                mismatches
                    .insert(format!("{agent}: {found:?} by {}, not {class}: {text}", facts[Fact::ErrorSignature]));
            }
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn every_example_matches_its_own_signature() {
    for (id, signature) in &RULES.signatures {
        for example in signature.examples.iter().map(toml::Spanned::get_ref) {
            let last_provider = signature.providers.last().cloned();
            let agent = RULES.agents.iter().find(|(_, agent)| agent.providers == last_provider.as_slice());
            let found = classify_error(&RULES, agent.map_or("another", |(id, _)| id), example, None, None);
            assert_eq!(found, Some((id.as_str(), signature.class)), "{example}");
            assert_eq!(signature.applies_to_agent("another", None), signature.providers.is_empty(), "{id}");
        }
    }
}

#[test]
fn message_text_outranks_error_codes_and_warnings_are_not_errors() {
    let class = |text, code| classify_error(&RULES, "claude", text, code, None).map(|(_, class)| class);
    assert_eq!(class("You've hit your limit", Some("rate_limit")), Some(ErrorClass::UsageLimit));
    assert_eq!(class("New wording", Some("rate_limit")), Some(ErrorClass::Transient));
    assert_eq!(class(&format!("Stop hook error: {WEDGE_ERROR}"), None), None);
    for agent in ["claude", "codex", "gemini"] {
        for harmless in [
            "You've used 90% of your 5-hour limit",
            "Heads up, you have less than 10% of your weekly limit left.",
            "Conversation interrupted - use /feedback if something went wrong",
            "[API Error: Request contains an invalid argument.]",
            r#"{"error":{"message":"Invalid 'tools[3].name': string too long","code":"invalid_value"}}"#,
        ] {
            assert_eq!(classify_error(&RULES, agent, harmless, None, None), None, "{agent}: {harmless}");
        }
    }
}

#[test]
fn reset_times_are_parsed_in_every_format() {
    for (text, zone, expected) in [
        ("resets 7:26am (UTC)", "Asia/Tokyo", "2027-01-02T07:26"),
        ("resets 12pm", "Asia/Tokyo", "2027-01-02T03:00"),
        ("resets 12am", ":America/New_York", "2027-01-02T05:00"),
        ("resets 9pm", "<-03>3", "2027-01-03T00:00"),
        ("resets 12:55am", "", "2027-01-02T00:55"),
        ("resets 12:30am", "", "2027-01-03T00:30"),
        ("resets at 14:30 (Asia/Kolkata)", "", "2027-01-02T09:00"),
        ("resets 3pm (America/Argentina/Buenos_Aires)", "", "2027-01-02T18:00"),
        ("Access resets at 2:30\u{202f}PM GMT+5:30.", "", "2027-01-02T09:00"),
        ("Access resets at 11:00 PM PST.", "", "2027-01-02T07:00"),
        ("resets Jan 5 at 7am", "", "2027-01-05T07:00"),
        ("resets Jan 1 11pm", "", "2027-01-01T23:00"),
        ("resets Jan 11 1pm", "", "2027-01-11T13:00"),
        ("resets Dec 31, 11pm", "", "2026-12-31T23:00"),
        ("resets Feb 1 (UTC)", "", "2027-02-01T00:00"),
        ("resets 5 March, 7am", "", "2027-03-05T07:00"),
        ("resets Mon 12:00am", "", "2027-01-04T00:00"),
        ("resets Wednesday at 9am", "", "2027-01-06T09:00"),
        ("resets tomorrow at 9am", "", "2027-01-03T09:00"),
        ("try again at July 1st, 2027 8:19 PM.", "Europe/Zurich", "2027-07-01T18:19"),
        ("or try again at 8:19 PM.", "", "2027-01-02T20:19"),
        ("Try again in an hour and 5 minutes.", "", "2027-01-02T02:05"),
        ("Try again in less than a minute.", "", "2027-01-02T01:01"),
        ("Your quota will reset after 2h3m59.5s.", "", "2027-01-02T03:04"),
        ("You will regain access on 2027-02-01 at 00:00 UTC.", "Asia/Tokyo", "2027-02-01T00:00"),
        ("resets at 2027-01-02T09:00:00+02:00", "", "2027-01-02T07:00"),
        (r#"{\"resets_at\":1798866000}"#, "", "2027-01-02T05:00"),
    ] {
        assert_eq!(parse_reset_time(text, zone), Some(parse_time(&format!("{expected}:00Z"))), "{text}");
    }
    for text in ["Try again later.", "resets 5", "resets 13pm", "resets Feb 30, 7am", "resets 6pm (Mars/Olympus)"] {
        assert_eq!(parse_reset_time(text, ""), None, "{text}");
    }
}

#[test]
fn reset_time_is_relative_to_the_first_observation_of_its_error() {
    let mut cache = ErrorClassification::default();
    let start = parse_time(OBSERVED_AT);
    let mut hours_to_reset = |output: &str, hour: i64| {
        let screen = read_screen(get_claude_agent(), &render_screen(output));
        let evidence = SessionEvidence {
            screen: Some(&screen),
            now: Some(start + SignedDuration::from_hours(hour)),
            ..SessionEvidence::default()
        };
        evaluate_evidence(&RULES, "claude", evidence, &mut cache).facts[Fact::ResetsAt]
            .as_time()
            .map(|resets_at| (resets_at - start).as_hours())
    };
    let limit = "❯ go\n  ⎿  You've hit your limit · resets 3am (UTC)";
    assert_eq!(hours_to_reset(limit, 0), Some(2));
    assert_eq!(hours_to_reset(&limit.replace("resets ", "resets\n     "), 5), Some(2));
    assert_eq!(hours_to_reset("● Done.", 6), None);
    assert_eq!(hours_to_reset(limit, 7), Some(26));
}

#[test]
fn a_recorded_reset_time_outranks_the_text() {
    let message = json!({"content": "You've hit your limit · resets 9am (UTC)"});
    let limit = |extra_fields| {
        let tail = parse_tail(&build_row("assistant", message.clone(), extra_fields));
        classify_evidence(SessionEvidence {
            tail: Some(&tail),
            now: Some(parse_time("2027-01-09T00:00:00Z")),
            ..SessionEvidence::default()
        })
    };
    let exact = limit(json!({"isApiErrorMessage": true, "quotaLimits": {"resetsAt": 1_798_881_965}}));
    assert_eq!(exact[Fact::ResetsAt].as_time(), Time::from_second(1_798_881_965).ok());
    assert_eq!(
        limit(json!({"isApiErrorMessage": true}))[Fact::ResetsAt].as_time(),
        Some(parse_time("2027-01-02T09:00:00Z"))
    );
}

#[test]
fn no_text_or_time_makes_the_reset_parser_panic() {
    let pieces: Vec<&str> =
        "resets ;try again in ;Feb ;29;,; ;0;12;99999999999;9999-12-31;2099;:;59;pm;d;h;.;GMT;-;+;(;);\
                             Etc/GMT+5;../;é;İ;Mon;tomorrow;an;−"
            .split(';')
            .collect();
    let mut random = fastrand::Rng::with_seed(5);
    let times = [parse_time(OBSERVED_AT), parse_time("9999-12-30T12:00:00Z"), Time::MIN, Time::MAX];
    let mut parsed_count = 0;
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let zone = random.choice(["", "Pacific/Kiritimati", "nonsense", "/"]);
        let observed_at = random.choice(times).unwrap();
        parsed_count += usize::from(
            reset::parse_reset_time(&format!("resets {text}"), observed_at, zone, SignedDuration::from_mins(15))
                .is_some(),
        );
    }
    assert!(parsed_count > 0, "none of the random texts was parsed as a reset time");
}

#[test]
fn reset_time_is_exact_or_unknown_in_any_language() {
    let mut random = fastrand::Rng::with_seed(25);
    // Each template is filled with a time that is one to nine months away.
    let templates = [
        "%-d de %b. de %Y, %H:%M",
        "%-d de enero de %Y, %H:%M",
        "%-d. %b %Y, %H:%M",
        "%-d %b. %Y %H:%M",
        "%-d %b %Y kl. %H:%M",
        "%-d %B %Y à %H:%M",
        "%-d marraskuuta %Y klo %H.%M",
        "%-d mai %Y, %Hh%M",
        "%-d set %Y, %H:%M",
        "%-d sierpnia %Y %H:%M",
        "%-d Haz %Y %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y, %-I:%M %p",
        "%d.%m.%Y, %H:%M",
        "%Y年%-m月%-d日 %H:%M",
        "%H:%M %-d thg %-m, %Y",
        "%H:%M %d/%m/%Y",
        "%-I:%M %p on %B %-d",
        "%b %-d, %Y %-I:%M %p",
    ];
    let mut parsed_count = 0;
    for _ in 0..3000 {
        let expected = parse_time(OBSERVED_AT) + SignedDuration::from_mins(random.i64(30 * 1440..270 * 1440));
        let date =
            jiff::Timestamp::from_second(expected.as_second()).unwrap().strftime(random.choice(templates).unwrap());
        let text = format!("{} {date}.", random.choice(["try again at", "resets", "resets on", "until"]).unwrap());
        for lines in wrap_text(&text, random.usize(12..60)) {
            let parsed = parse_reset_time(&lines.join("\n"), "");
            assert!(parsed.is_none_or(|parsed| parsed == expected), "{lines:?} was read as {parsed:?}");
            parsed_count += usize::from(parsed.is_some());
        }
    }
    assert!(parsed_count > 300, "only {parsed_count} dates were read");
}

#[test]
fn reset_time_with_an_unknown_unit_or_qualifier_is_unknown() {
    for text in [
        "try again at 29 de jan. de 2027,\n11:52.",
        "try again in 2 months",
        "try again in 3 semanas",
        "try again in 1 day 3 Stunden",
        "try again in 2-3 hours",
        "try again in 1,5 hours",
        "try again at 14h30",
        "retry 5 seconde",
        "resets 3pm on Friday",
        "resets 3pm CEST",
        "resets 9am Pacific Time",
        "resets at 8:19 下午",
        "resets Feb 1 at noon",
    ] {
        assert_eq!(parse_reset_time(text, ""), None, "{text}");
    }
    for (text, minutes) in
        [("try again in 1 minute so that", 1), ("retry in 5m or upgrade", 5), ("resets in 1 week", 10_080)]
    {
        assert_eq!(parse_reset_time(text, ""), Some(parse_time(OBSERVED_AT) + SignedDuration::from_mins(minutes)));
    }
}

fn build_error_facts(agent: &str, text: &str) -> Facts {
    let mut facts = Facts::default();
    set_facts_from_error(&RULES, agent, text, parse_time(OBSERVED_AT), &mut facts);
    facts
}

#[test]
fn random_words_get_the_class_of_their_status() {
    let wrappers = [
        "API Error: STATUS WORDS",
        "unexpected status STATUS: WORDS",
        "Execution failed: CAPIError: STATUS WORDS (Request ID: 0429:000401)",
        r#"[API Error: {"error":{"code":STATUS,"message":"WORDS"}}]"#,
        r#"API Error: 400 {"error":{"message":"Error code: STATUS - WORDS","code":"400"}}"#,
        r#"API Error: 400 {"error":{"code":400,"raw":"{\"status\":STATUS,\"detail\":\"WORDS\"}"}}"#,
    ];
    // These make any error transient, unless its status says that it must not be retried.
    let transient_wrappers = [
        "exceeded retry limit, last status: STATUS WORDS",
        "Failed to get response from the AI model; retried 5 times Last error: CAPIError: STATUS WORDS",
        r#"Failed after 3 attempts. Last error: 502 {"type":"api_error","message":"upstream returned HTTP STATUS: WORDS"}"#,
    ];
    let words: Vec<&str> =
        "the a gear widget cannot frobnicate purple relay 7 was not ready zone 队列 token".split(' ').collect();
    let mut random = fastrand::Rng::with_seed(25);
    for _ in 0..1500 {
        let listed_status = random.choice([401, 402, 403, 408, 413, 429, 451]).unwrap();
        let status = if random.bool() { listed_status } else { random.u32(400..600) };
        let is_retried = random.bool();
        let expected = match status {
            401 | 403 => ErrorClass::Auth,
            402 => ErrorClass::Billing,
            451 => ErrorClass::Policy,
            413 => ErrorClass::ContextFull,
            408 | 429 | 500.. => ErrorClass::Transient,
            _ if is_retried => ErrorClass::Transient,
            _ => ErrorClass::Other,
        };
        let wrapper = random.choice(if is_retried { &transient_wrappers[..] } else { &wrappers[..] }).unwrap();
        let message: Vec<&str> = (0..random.usize(..8)).map(|_| *random.choice(&words).unwrap()).collect();
        let text = wrapper.replace("STATUS", &status.to_string()).replace("WORDS", &message.join(" "));
        let agent = random.choice(RULES.agents.keys()).unwrap();
        let wrappings = wrap_text(&text, random.usize(20..120));
        let lines = random.choice(wrappings).unwrap();
        let facts = build_error_facts(agent, &lines.join("\n  "));
        assert!(facts.has_value(Fact::ErrorStatus, status), "{agent}: {lines:?}");
        assert!(facts.has_value(Fact::ErrorClass, expected), "{agent}: {lines:?}");
    }
}

#[test]
fn numbers_that_are_not_statuses_are_ignored() {
    for text in [
        "API Error: 4031 is the id",
        "API Error: 512 tokens were expected",
        "Error: 500ms have passed",
        "Invalid value at line 403, column 429",
        "messages.401.content.0 is empty",
        "Model gpt-451 does not exist (Request ID: 0402:000503)",
        r#"{"code":1302,"max_tokens":500,"count":429}"#,
        "API Error: 200 but no body",
    ] {
        assert_eq!(build_error_facts("pi", text)[Fact::ErrorStatus], FactValue::Unknown, "{text}");
    }
}

#[test]
fn recorded_status_is_used_unless_the_text_has_one() {
    for (text, status, class) in [
        ("Something new", 402_u32, ErrorClass::Billing),
        ("API Error: upstream status 503", 503, ErrorClass::Transient),
    ] {
        let fields = json!({"isApiErrorMessage": true, "error": "unknown", "apiErrorStatus": 402});
        let tail = parse_tail(&build_row("assistant", json!({"content": text}), fields));
        let facts = classify_evidence(SessionEvidence { tail: Some(&tail), ..SessionEvidence::default() });
        assert!(facts.has_value(Fact::ErrorStatus, status) && facts.has_value(Fact::ErrorClass, class), "{text}");
    }
}

#[test]
fn phrases_and_statuses_do_not_turn_a_notice_into_an_error() {
    for notice in ["Hook error: 403 Forbidden", "MCP server needs a valid API key: invalid API key", "Network error"] {
        for (prefix, is_error) in [("", false), ("API Error: ", true)] {
            let screen = read_screen(get_claude_agent(), &render_screen(&format!("❯ go\n  ⎿  {prefix}{notice}")));
            let facts = classify_evidence(SessionEvidence { screen: Some(&screen), ..SessionEvidence::default() });
            assert_eq!(facts.has_value(Fact::ErrorClass, ErrorClass::None), !is_error, "{prefix}{notice}");
            assert!(!facts.has_value(Fact::ErrorClass, ErrorClass::Other), "{prefix}{notice}");
        }
    }
}

fn load_user_rules(text: &str) -> Result<Rules, Vec<RuleDiagnostic>> {
    Rules::load(&[RuleFile::new("mine.toml", text)], ValidationLevel::Quick)
}

#[test]
fn user_signatures_take_precedence_over_phrases_and_statuses() {
    for selector in
        ["pattern = 'vpn'", "phrases = ['VPN-gateway']", "codes = ['vpn']", "statuses = [403]", "statuses = ['4xx']"]
    {
        let rules = load_user_rules(&format!("[signature.mine]\nclass = 'transient'\n{selector}")).unwrap();
        let found =
            classify_error(&rules, "claude", "API Error: 403 Request blocked by vpn gateway", Some("vpn"), None);
        assert_eq!(found, Some(("mine", ErrorClass::Transient)), "{selector}");
    }
    for selector in ["", "statuses = []", "statuses = [200]", "statuses = ['6xx']"] {
        assert!(load_user_rules(&format!("[signature.mine]\nclass = 'transient'\n{selector}")).is_err(), "{selector}");
    }
}

#[test]
fn only_throttling_and_overload_are_load_errors() {
    let rules = load_user_rules("let.cools_provider = 'is_load_error'").unwrap();
    for (agent, text, expected) in [
        ("claude", "API Error: Repeated 529 errors", true),
        ("claude", "API Error: 500 Overloaded", true),
        ("claude", "API Error: 503 当前分组上游负载已饱和", true),
        ("codex", "exceeded retry limit, last status: 429", true),
        ("codex", "Selected model is at capacity. Please try a different model.", true),
        ("gemini", "We are currently experiencing high demand.", true),
        ("copilot", "Sorry, you've hit a rate limit. Please try again in 1 minute.", true),
        ("claude", "API Error: 500 Internal server error", false),
        ("claude", "Request timed out", false),
        ("codex", "unexpected status 502 Bad Gateway", false),
        ("codex", "stream disconnected before completion", false),
        ("pi", "503 Service Unavailable", false),
        ("pi", "", false),
    ] {
        let facts = build_error_facts(agent, text);
        assert_eq!(rules.cools_provider.evaluate(&facts), FactValue::Bool(expected), "{text}");
    }
}
