//! Tests of the request that each kind of channel receives.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::debian::unpack_debian_package;
use crate::support::notify::{
    IMMEDIATE_DELIVERY, MockWebhook, SECRET, get_audit_details, get_host_name, start_agent_with_invalid_key,
};
use crate::support::rules::NOTIFY_UNKNOWN_ERROR_RULES;
use crate::support::{ChildProcess, CommandOutput, FakeAnswer, TestContext, prerequisites};

const ERROR_WITH_MARKUP: &str = r"API Error: 418 <!channel> @all *b* & \n $(id)";

fn fail_with_markup_error(context: &TestContext, channels: &str) {
    context.write_rules("unknown", NOTIFY_UNKNOWN_ERROR_RULES);
    context.write_rules(
        "notify",
        &format!("{IMMEDIATE_DELIVERY}[rule.needs-person]\nmessage = '{{session.name}}: {{error.text}}'\n{channels}"),
    );
    context.build_fake_client("api").start().run_turn("Make the tea", FakeAnswer::new_unknown_error(ERROR_WITH_MARKUP));
}

#[test]
fn each_service_receives_its_request_and_no_secret_is_stored_or_printed() {
    let context = TestContext::with_tmux();
    let [telegram, slack, ntfy, plain] = [(); 4].map(|()| MockWebhook::start());
    context.write_file("home/token", format!("\u{feff}{SECRET}\r\n"));
    context.write_file("home/webhook", format!("{}/{SECRET}\n", slack.url));
    context.write_file("home/broken", format!("http://bad address/{SECRET}\n"));
    let channels = [
        format!("[notify.t]\nkind = 'telegram'\nchat = -42\ntoken_file = '~/token'\nurl = '{}/'\n", telegram.url),
        format!("[notify.n]\nkind = 'ntfy'\ntopic_file = '~/token'\nurl = '{}'\n", ntfy.url),
        "[notify.s]\nkind = 'slack'\nurl_file = '~/webhook'\n[notify.x]\nkind = 'slack'\nurl_file = '~/broken'\n"
            .into(),
        plain.format_channel_config("j"),
    ];
    fail_with_markup_error(&context, &channels.concat());

    context.run_tick();

    let [telegram, slack, ntfy, plain] = [telegram, slack, ntfy, plain].map(|webhook| webhook.get_requests().remove(0));
    let (title, text) = (format!("genesis on {}", get_host_name()), format!("api: {ERROR_WITH_MARKUP}"));
    assert!(telegram.head.starts_with(&format!("POST /bot{SECRET}/sendMessage ")), "{telegram:?}");
    let escaped_text = format!(r"{title}: api: API Error: 418 <!channel> ＠all *b* & \n $(id)");
    assert_eq!(
        telegram.body,
        json!({"chat_id": "-42", "text": escaped_text, "link_preview_options": {"is_disabled": true}})
    );
    assert_eq!(slack.body["text"], format!(r"{title}: api: API Error: 418 &lt;!channel&gt; @all *b* &amp; \n $(id)"));
    assert!(slack.body["mrkdwn"] == false && slack.body["link_names"] == false);
    assert_eq!(ntfy.body, json!({"topic": SECRET, "title": title, "message": text, "priority": 4}));
    let expected = json!({"host": get_host_name(), "severity": "critical", "rule": "needs-person", "sessions": ["api"],
        "ts": context.read_audit().filter_by_kind("escalated").0[0]["ts"], "text": text});
    assert_eq!(plain.body, expected);

    assert_eq!(get_audit_details(&context, "x", "fault").len(), 1);
    let outputs = [(&["rules"][..], 0), (&["doctor"], 1), (&["doctor", "--notify"], 1)]
        .map(|(args, exit_code)| format!("{:?}", context.run_genesis(args).assert_exit_code(exit_code)));
    assert!(!context.read_files("state").into_values().chain(outputs).any(|text| text.contains(SECRET)));
}

#[test]
#[cfg(target_os = "linux")]
fn command_receives_json_and_desktop_receives_escaped_text() {
    let context = TestContext::with_tmux();
    let fake = context.write_file("bin/notify-send", "#!/bin/sh\nprintf '%s\\n' \"$@\" >> \"$HOME/shown\"\n");
    fs::set_permissions(fake, Permissions::from_mode(0o755)).unwrap();
    fail_with_markup_error(
        &context,
        "[notify.c]\nkind = 'command'\ncommand = ['sh', '-c', 'cd; cat > stdin; env > env']",
    );
    context.run_genesis(&["doctor", "--notify", "desktop"]).assert_exit_code(1);

    CommandOutput::from_command(context.build_command(&["tick"]).env("DISPLAY", "made-up").env("TOKEN", SECRET))
        .assert_success();

    assert_eq!(
        serde_json::from_str::<Value>(&context.read_file("home/stdin")).unwrap()["text"],
        format!("api: {ERROR_WITH_MARKUP}")
    );
    assert!(!context.read_file("home/env").contains(SECRET));
    let body = r"api: API Error: 418 &lt;!channel&gt; @all *b* &amp; \\n $(id)";
    assert_eq!(
        context.read_file("home/shown"),
        format!("--app-name=genesis\n--\ngenesis on {}\n{body}\n", get_host_name())
    );
}

#[test]
fn real_alertmanager_accepts_an_alert_for_each_session() {
    let context = TestContext::with_tmux();
    let root = prerequisites::require(unpack_debian_package("prometheus-alertmanager"));
    context.write_file("alertmanager.yml", "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n");
    // Debian's build reads its templates from /usr/share, so the package's directory is bind-mounted there in a private
    // mount namespace.
    let build_mounted_command = |program: &Path| {
        let mut command = Command::new("/usr/bin/unshare");
        command
            .args(["-rm", "/bin/sh", "-c", r#"mount --bind "$0/usr/share" /usr/share && exec "$@""#])
            .arg(&root)
            .arg(program);
        command
    };
    prerequisites::require(prerequisites::run_setup_command(&mut build_mounted_command("true".as_ref())));
    let mut command = build_mounted_command(&root.join("usr/bin/prometheus-alertmanager"));
    command
        .env_clear()
        .current_dir(context.get_path(""))
        .args(["--config.file=alertmanager.yml", "--storage.path=data"]);
    let mut server =
        ChildProcess::spawn(command.args(["--web.listen-address=127.0.0.1:0", "--cluster.listen-address="]), "");
    let mut url = None;
    context.wait_until("it listens", || {
        assert!(!server.has_exited(), "{}", server.read_stderr());
        let log = server.read_stderr();
        url = log
            .split_once("\"Listening on\" address=")
            .and_then(|parts| Some(format!("http://{}", parts.1.split_once('\n')?.0)));
        url.is_some()
    });
    let url = url.unwrap();
    context.write_rules("notify", &format!("{IMMEDIATE_DELIVERY}[notify.am]\nkind = 'alertmanager'\nurl = '{url}'"));

    for name in ["api", "web"] {
        start_agent_with_invalid_key(&context, name);
        context.run_tick();
    }
    // Alertmanager would merge two alerts with the same labels.
    for _ in 0..2 {
        context.run_genesis(&["doctor", "--notify", "am"]).assert_success();
    }

    let response = ureq::get(format!("{url}/api/v2/alerts")).config().proxy(None).build().call();
    let alerts: Vec<Value> = serde_json::from_reader(response.unwrap().into_body().into_reader()).unwrap();
    assert_eq!(alerts.len(), 4);
    for name in ["api", "web"] {
        let labels = json!({"alertname": "genesis", "host": get_host_name(), "rule": "needs-person", "session": name, "severity": "critical"});
        let has_labels =
            |alert: &&Value| labels.as_object().unwrap().iter().all(|(key, value)| alert["labels"][key] == *value);
        let alert = alerts.iter().find(has_labels).unwrap();
        assert!(alert["annotations"]["summary"].as_str().unwrap().contains(&format!("{name} cannot sign in")));
    }
}
