//! Fuzzes the parsers of conditions, templates, durations and schedules.

#![no_main]

use genesis::expr::{LetScope, ParsedExpr, Template};
use genesis::facts::{Facts, format_duration, parse_duration};
use genesis::rules::CronSchedule;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (scope, facts) = (LetScope::new(), Facts::default());
    if let Some(expr) = ParsedExpr::new(text).ok().and_then(|parsed| parsed.check_types(None, &scope).ok()) {
        let value = expr.evaluate(&facts);
        let reparsed = ParsedExpr::new(&expr.expand_lets()).unwrap().check_types(None, &scope).unwrap();
        assert_eq!(reparsed.evaluate(&facts).to_string(), value.to_string());
        drop((expr.list_causes(&facts), expr.format_fact_values(&facts)));
        assert!(expr.is_satisfiable(None, |_| true) || value.as_bool() != Some(true));
    }
    drop(Template::new(text, &scope).map(|template| template.render(&facts)));
    drop(parse_duration(text).map(format_duration));
    if let Ok(schedule) = text.parse::<CronSchedule>() {
        assert!(schedule.find_next_after(Default::default()).is_none_or(|next| schedule.matches_minute(next)));
    }
});
