//! The subscription limits in a status line's input.

use super::*;
use crate::facts::Time;

#[test]
fn rate_limits_are_read_by_the_keys_in_the_agent_table() {
    let rate_limits = json!({
        "five_hour": {"used_percentage": 91, "resets_at": 1_800_000_000},
        "seven_day": null,
        "weekly": {"used_percentage": 40},
        "overage": true,
    });
    let input = json!({"session_id": "a", "rate_limits": rate_limits}).to_string();
    let payload = HookPayload::parse(input.as_bytes()).unwrap();
    let mut hooks = get_claude_agent().hooks.clone().unwrap();
    let get_usage = |facts: &Facts| [Fact::FiveHourUsed, Fact::SevenDayUsed].map(|fact| facts[fact].as_number());

    let facts = payload.to_usage_facts(&hooks);

    assert_eq!(get_usage(&facts), [Some(91.0), None]);
    assert_eq!(facts[Fact::FiveHourResetsAt].as_time(), Time::from_second(1_800_000_000).ok());

    hooks.rate_limits = toml::from_str("weekly = '7d'").unwrap();

    assert_eq!(get_usage(&payload.to_usage_facts(&hooks)), [None, Some(40.0)]);
}
