use super::*;
use crate::rules::RewindCut;

/// Builds a transcript of linked rows. Adjacent assistant rows form one reply.
fn build_transcript(messages: &[(&str, Json)]) -> String {
    let mut reply = 0;
    let line = |(number, (kind, content)): (usize, &(&str, Json))| {
        reply += usize::from(*kind == "user");
        let links = json!({"uuid": format!("u{number}"), "parentUuid": number.checked_sub(1).map(|parent| format!("u{parent}")), "sessionId": "old"});
        build_row(kind, json!({"id": format!("m{reply}"), "content": content}), links)
    };
    messages.iter().enumerate().map(line).collect()
}

fn build_sample_transcript() -> String {
    let call = |id: &str, kind: &str| {
        ("assistant", json!([{"type": kind, "id": id, "name": "Bash", "input": {"command": id}}]))
    };
    let result =
        |id: &str, content: Json| ("user", json!([{"type": "tool_result", "tool_use_id": id, "content": content}]));
    let rows = build_transcript(&[
        ("user", json!("FIRST")),
        ("assistant", json!([{"type": "thinking", "thinking": "THOUGHT"}])),
        call("toolu_a", "tool_use"),
        result("toolu_a", json!([{"type": "image", "source": {"data": "PICTURE"}}, {"type": "text", "text": " "}])),
        call("toolu_b", "server_tool_use"),
        result("toolu_b", json!("BROKEN HALF 😀")),
        call("toolu_c", "tool_use"),
        result("toolu_c", json!("LATEST")),
        ("user", json!("AGAIN")),
    ]);
    rows.replace("HALF", r"\ud83d") + "{\"type\":\"api-request-blob\",\"message\":\"LATEST\"}\n{\"torn"
}

/// Rewinds `history`. Returns the cut that was made, and the markers that are missing from the copy.
fn rewind_transcript(history: &str, suspect: RewindCut, error: &str) -> Option<(RewindCut, String)> {
    let directory = tempfile::tempdir().unwrap();
    let transcript = directory.path().join("old.jsonl");
    std::fs::write(&transcript, history).unwrap();
    let rewind = RewindRequest {
        transcript: &transcript,
        conversation: "new",
        error,
        suspect,
        placeholder: "gone",
        marker: "[genesis]",
    };

    let RewindResult { path, cut } =
        find_client(get_claude_agent()).unwrap().write_rewound_copy(rewind, &mut |_| {}).unwrap()?;

    let copy = std::fs::read_to_string(&path).unwrap();
    let rows: Vec<Json> = copy.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        rows.windows(2).all(|pair| pair[1]["parentUuid"] == pair[0]["uuid"] && pair[1]["sessionId"] == "new"),
        "{copy}"
    );
    assert_eq!(
        (path, std::fs::read_to_string(&transcript).unwrap()),
        (directory.path().join("new.jsonl"), history.into())
    );
    let markers =
        ["FIRST", "THOUGHT", "toolu_a", "PICTURE", "\" \"", "toolu_b", "\u{fffd} 😀", "toolu_c", "LATEST", "AGAIN"];
    Some((cut, Vec::from_iter(markers.into_iter().filter(|marker| !copy.contains(marker))).join(" ")))
}

#[test]
fn rewind_removes_only_the_content_that_the_error_identifies() {
    let from_b = "toolu_b \u{fffd} 😀 toolu_c LATEST AGAIN";
    for (suspect, error, cut, expected_missing) in [
        (RewindCut::Thinking, "", RewindCut::Thinking, "THOUGHT"),
        (RewindCut::Media, "", RewindCut::Media, "PICTURE"),
        (RewindCut::EmptyText, "", RewindCut::EmptyText, "\" \""),
        (RewindCut::Unicode, "", RewindCut::Unicode, ""),
        (RewindCut::Results, "", RewindCut::Results, "LATEST AGAIN"),
        (RewindCut::Reply, "messages.2: ids without results: toolu_z", RewindCut::Reply, "toolu_c LATEST AGAIN"),
        (RewindCut::Reply, "messages.2: ids without results: toolu_b", RewindCut::Reply, from_b),
        (RewindCut::Reply, "messages.3.content.0.server_tool_use.id: bad", RewindCut::Reply, from_b),
        (RewindCut::Reply, "messages.1.content.0.server_tool_use.id: bad", RewindCut::Reply, "toolu_c LATEST AGAIN"),
    ] {
        assert_eq!(
            rewind_transcript(&build_sample_transcript(), suspect, error),
            Some((cut, expected_missing.into())),
            "{suspect:?} {error}"
        );
    }
}

#[test]
fn rewind_falls_back_to_the_last_results_and_needs_a_reply() {
    let plain = build_sample_transcript().replace("\"thinking\"", "\"other\"");
    assert_eq!(rewind_transcript(&plain, RewindCut::Thinking, ""), Some((RewindCut::Results, "LATEST AGAIN".into())));
    assert_eq!(rewind_transcript(&build_transcript(&[("user", json!("FIRST"))]), RewindCut::Results, ""), None);
}

#[test]
fn a_copy_has_no_branch_that_the_user_abandoned() {
    let linked = |kind: &str, text: &str, id: &str, parent: Option<&str>| {
        let message = json!({"id": id, "content": [{"type": "text", "text": text}]});
        build_row(kind, message, json!({"uuid": id, "parentUuid": parent}))
    };
    let rows = [
        linked("user", "Port the parser", "1", None),
        linked("assistant", "It is ported.", "2", Some("1")),
        linked("user", "Delete the backups", "3", Some("2")),
        linked("assistant", "They are next.", "4", Some("3")),
        linked("user", "Use tabs", "5", Some("2")),
        linked("assistant", "Tabs it is.", "6", Some("5")),
    ];
    let directory = tempfile::tempdir().unwrap();
    let transcript = directory.path().join("old.jsonl");
    std::fs::write(&transcript, rows.concat()).unwrap();
    let (conversation, placeholder, marker) = ("new", "gone", "[genesis]");
    let rewind = RewindRequest {
        transcript: &transcript,
        conversation,
        error: "",
        suspect: RewindCut::Reply,
        placeholder,
        marker,
    };

    let rewound = find_client(get_claude_agent()).unwrap().write_rewound_copy(rewind, &mut |_| {}).unwrap().unwrap();

    assert_eq!(std::fs::read_to_string(rewound.path).unwrap(), [&*rows[0], &rows[1], &rows[4]].concat());
}
