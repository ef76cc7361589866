//! Tests of notifications from a scheduled pass, which has none of the user's environment variables.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::support::notify::{IMMEDIATE_DELIVERY, MockWebhook, SECRET, start_agent_with_invalid_key};
use crate::support::{CommandOutput, FakeMachine, TestContext, prerequisites};

const RULES_PATH: &str = "home/.config/genesis/rules/notify.toml";

fn run_init(machine: &FakeMachine, variables: &[(&str, &str)]) -> String {
    CommandOutput::from_command(
        machine.build_command(&["init", "--yes"]).env("TERM", "xterm").envs(variables.iter().copied()),
    )
    .assert_success()
    .stdout
}

/// Runs `genesis doctor` as from a terminal that has `variables`.
fn run_doctor(machine: &FakeMachine, args: &[&str], variables: &[(&str, &str)]) -> CommandOutput {
    let args = [&["doctor", "--json"], args].concat();
    CommandOutput::from_command(machine.build_command(&args).env("TERM", "xterm").envs(variables.iter().copied()))
}

#[test]
#[cfg(target_os = "linux")]
fn scheduled_pass_and_doctor_use_the_desktop_variables_saved_by_init() {
    let context = TestContext::with_tmux();
    let machine = FakeMachine::new(&context);
    machine.raise_timeouts();
    machine.install_fake_program("notify-send", "echo \"$DISPLAY $DBUS_SESSION_BUS_ADDRESS\" > shown");
    context.write_file(RULES_PATH, IMMEDIATE_DELIVERY);
    let desktop = [("DISPLAY", "made-up"), ("DBUS_SESSION_BUS_ADDRESS", "no-bus")];
    run_init(&machine, &[]);
    let output = run_doctor(&machine, &[], &desktop).assert_success().stdout;
    assert!(output.contains("desktop is silent under cron") && output.contains("when you are away"), "{output}");

    run_init(&machine, &desktop);
    start_agent_with_invalid_key(&context, "api");
    machine.run_genesis(&["tick"]).assert_success();

    assert_eq!(context.read_file("shown"), "made-up no-bus\n");
}

#[test]
fn doctor_reports_a_variable_that_the_scheduled_pass_lacks() {
    let context = TestContext::new();
    let webhook = MockWebhook::start();
    let machine = FakeMachine::new(&context);
    machine.raise_timeouts();
    context.write_file(RULES_PATH, webhook.format_channel_config("hook") + "token_env = 'TOKEN'");
    run_init(&machine, &[("TOKEN", SECRET)]);

    let output = run_doctor(&machine, &[], &[("TOKEN", SECRET)]).assert_exit_code(1).stdout;
    assert!(output.contains("hook cannot send under cron: the variable TOKEN is not set"), "{output}");

    context.write_file("crontab", format!("TOKEN=\"{SECRET}\"\n{}", machine.read_crontab().unwrap()));
    run_doctor(&machine, &["--notify", "hook"], &[]).assert_success();
    assert!(webhook.get_requests()[0].head.contains(SECRET));
}

#[test]
fn proxy_saved_by_init_is_used_except_for_loopback() {
    let context = TestContext::with_tmux();
    let machine = FakeMachine::new(&context);
    machine.raise_timeouts();
    let webhook = MockWebhook::start();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let remote_channel = "[notify.far]\nkind = 'json'\nurl = 'https://alerts.invalid'\n";
    context.write_file(
        RULES_PATH,
        format!("{IMMEDIATE_DELIVERY}{remote_channel}{}", webhook.format_channel_config("near")),
    );
    let address = format!("http://me:{SECRET}@{}", proxy.local_addr().unwrap());
    let output = run_init(&machine, &[("HTTPS_PROXY", &address), ("no_proxy", "example.invalid")]);
    assert!(!(output + &machine.read_crontab().unwrap()).contains(SECRET));
    let proxy_thread = std::thread::spawn(move || {
        let lines = BufReader::new(proxy.accept().unwrap().0).lines().map(Result::unwrap);
        Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")
    });
    start_agent_with_invalid_key(&context, "api");

    machine.run_genesis(&["tick"]).assert_success();

    context.wait_until("the proxy has been asked", || proxy_thread.is_finished());
    let request = proxy_thread.join().unwrap();
    assert!(request.starts_with("CONNECT alerts.invalid:443 ") && request.contains("Proxy-Authorization"), "{request}");
    assert_eq!(webhook.get_requests().len(), 1);
}

#[test]
fn private_certificate_authority_is_accepted_once_configured() {
    let openssl = prerequisites::require(prerequisites::find_or_install_program("openssl", "openssl", "openssl"));
    let context = TestContext::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let machine = FakeMachine::new(&context);
    machine.raise_timeouts();
    for args in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout key.pem -out server.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' ').chain(args.split(' '));
        CommandOutput::from_command(Command::new(&openssl).args(request).current_dir(context.get_path("")))
            .assert_success();
    }
    context.write_file(
        RULES_PATH,
        format!("[notify.x]\nkind = 'json'\nurl = 'https://{}'", listener.local_addr().unwrap()),
    );
    let chain = vec![CertificateDer::from_pem_file(context.get_path("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(context.get_path("key.pem")).unwrap();
    #[allow(deprecated, reason = "it is the only provider that is built")]
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    );
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut tls = rustls::StreamOwned::new(rustls::ServerConnection::new(Arc::clone(&config)).unwrap(), stream);
            if BufReader::new(&mut tls).read_until(b'}', &mut Vec::new()).is_ok() {
                tls.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
            }
        }
    });

    run_init(&machine, &[]);
    assert!(run_doctor(&machine, &["--notify", "x"], &[]).assert_exit_code(1).stdout.contains("certificate"));
    run_init(&machine, &[("SSL_CERT_FILE", &context.get_path_string("ca.pem"))]);
    run_doctor(&machine, &["--notify", "x"], &[]).assert_success();
}
