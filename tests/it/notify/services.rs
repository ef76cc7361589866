//! Tests of the request that each kind of channel receives.

use std::assert_matches;
use std::io::Read;
use std::net::TcpListener;

use crate::support::TestContext;
use crate::support::notify::{MockWebhook, SECRET};

#[test]
fn doctor_sends_a_test_notification_and_reports_the_failure_cause() {
    let context = TestContext::new();
    context.raise_timeouts();
    let webhook = MockWebhook::start();
    context.write_rules("notify", &webhook.format_channel_config("hook"));

    context.run_genesis(&["doctor", "--notify"]).assert_success();
    assert_matches!(&webhook.list_message_texts()[..], [text] if text.starts_with("This is a test"));

    webhook.set_response(None);
    context.write_rules("timeout", "[notify.hook]\ntimeout = '100ms'");
    assert!(
        context
            .run_genesis(&["doctor", "--notify", "hook"])
            .assert_exit_code(1)
            .stdout
            .contains("did not answer within 100ms")
    );
    assert!(
        context.run_genesis(&["doctor", "--notify", "hok"]).assert_exit_code(2).stderr.contains("no channel `hok`")
    );
}

#[test]
fn error_response_is_quoted_without_the_secret() {
    let context = TestContext::new();
    context.raise_timeouts();
    let webhook = MockWebhook::start();
    context.write_file("home/token", SECRET);
    context.write_rules(
        "notify",
        &format!("[notify.t]\nkind = 'telegram'\nchat = 1\ntoken_file = '~/token'\nurl = '{}'", webhook.url),
    );
    for (body, expected) in [
        (
            r#"{"description": "the group was upgraded", "parameters": {"migrate_to_chat_id": -100}}"#,
            "upgraded: set `chat = -100`",
        ),
        ("no such path /botmade-up-secret/sendMessage", "no such path /bot"),
    ] {
        webhook.set_response(Some(("400 Bad Request", body)));
        let output = context.run_genesis(&["doctor", "--notify", "t", "--json"]).assert_exit_code(1).stdout;
        assert!(output.contains(expected) && !output.contains(SECRET), "{output}");
    }
}

#[test]
fn invalid_channel_configuration_is_rejected() {
    let context = TestContext::new();
    for (keys, cause) in [
        ("kind = 'slack'\nurl = 'http://127.0.0.1/x'", "secrets are not allowed in rule files"),
        ("kind = 'telegram'\ntoken_env = 'T'", "`chat` is missing"),
        ("kind = 'json'\nurl = '127.0.0.1'", "must start with http"),
        ("kind = 'slack'\nurl_file = 'webhook'", "an absolute path"),
        ("kind = 'slack'\nurl_file = '/a'\nurl_env = 'A'", "two sources"),
    ] {
        context.write_rules("notify", &format!("[notify.x]\n{keys}"));
        let run = context.run_genesis(&["check"]).assert_exit_code(1);
        assert!(run.stderr.contains(cause), "{run:?}");
    }
}

#[test]
fn https_connection_starts_with_a_tls_handshake() {
    let context = TestContext::new();
    context.raise_timeouts();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    context.write_rules(
        "notify",
        &format!("[notify.x]\nkind = 'json'\nurl = 'https://{}'", listener.local_addr().unwrap()),
    );
    let server = std::thread::spawn(move || {
        let mut record_header = [0; 2];
        listener.accept().unwrap().0.read_exact(&mut record_header).map(|()| record_header).unwrap()
    });

    let run = context.run_genesis(&["doctor", "--notify", "x"]).assert_exit_code(1);

    assert!(run.stdout.contains("the connection failed"), "{run:?}");
    assert_eq!(server.join().unwrap(), [0x16, 3]);
}
