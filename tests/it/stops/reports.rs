//! The first response to each situation in `fixtures/reports/actions.tsv`, in a managed and autonomous session.

use crate::support::{TestContext, get_fixture_path};

#[test]
fn every_report_gets_its_expected_first_action() {
    let context = TestContext::new();
    context.write_rules("autonomous", "[let]\ncanary = true\nis_autonomous = true");
    let table = std::fs::read_to_string(get_fixture_path("reports/actions.tsv")).unwrap();
    for line in table.lines().skip(1) {
        let [name, agent, state, expected_rule] = Vec::from_iter(line.split('\t'))[..] else { panic!("{line}") };
        let [screen, transcript] =
            ["screen.txt", "transcript.jsonl"].map(|file| get_fixture_path(&format!("reports/{name}/{file}")));
        let mut args = vec!["check", "--json", "--now", "2027-01-02T01:00:00Z", "--agent", agent];
        args.extend(["--screen", screen.to_str().unwrap()]);
        if transcript.exists() {
            args.extend(["--transcript", transcript.to_str().unwrap()]);
        }

        let session = context.run_genesis(&args).assert_success().parse_json()["sessions"][0].take();

        let matching_rules = session["rules"].as_array().unwrap().iter().filter(|rule| rule["matched"] == true);
        let rule_ids = Vec::from_iter(matching_rules.map(|rule| rule["id"].as_str().unwrap()));
        assert_eq!(session["facts"]["session.state"], state, "{name}");
        assert_eq!(rule_ids.first().copied().unwrap_or("none"), expected_rule, "{name}: {rule_ids:?}");
    }
}
