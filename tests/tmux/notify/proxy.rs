//! Tests of proxy variables, and of files that a channel cannot read.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::support::notify::{IMMEDIATE_DELIVERY, MockWebhook, get_audit_details, start_agent_with_invalid_key};
use crate::support::{CommandOutput, TestContext};

/// Starts a SOCKS5 server that connects one client to `webhook`. Returns its address, and a receiver of the destination
/// that the client requested.
fn start_socks_proxy(webhook: &MockWebhook) -> (String, Receiver<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, webhook_address) = (listener.local_addr().unwrap(), webhook.url.replace("http://", ""));
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        let read_bytes = |count: u8| {
            let mut bytes = vec![0; count.into()];
            (&client).read_exact(&mut bytes).unwrap();
            bytes
        };
        read_bytes(read_bytes(2)[1]);
        (&client).write_all(&[5, 0]).unwrap();
        let is_domain_name = read_bytes(4)[3] == 3;
        sender.send(read_bytes(if is_domain_name { read_bytes(1)[0] } else { 4 })).unwrap();
        read_bytes(2);
        (&client).write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
        let server = TcpStream::connect(webhook_address).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            io::copy(&mut &client, &mut &server)
        })
    });
    (address.to_string(), receiver)
}

#[test]
fn a_notification_is_sent_through_a_socks_proxy() {
    let context = TestContext::with_tmux();
    let webhook = MockWebhook::start();
    let (address, destination) = start_socks_proxy(&webhook);
    context.write_rules(
        "notify",
        &format!("{IMMEDIATE_DELIVERY}[notify.remote]\nkind = 'json'\nurl = 'http://alerts.invalid'\n"),
    );
    start_agent_with_invalid_key(&context, "api");

    CommandOutput::from_command(context.build_command(&["tick"]).env("ALL_PROXY", format!("socks5h://{address}")))
        .assert_success();

    assert_eq!(destination.try_recv().unwrap(), b"alerts.invalid");
    assert_eq!((webhook.get_requests().len(), get_audit_details(&context, "remote", "sent").len()), (1, 1));
}

#[test]
fn a_fifo_as_a_secret_or_certificate_file_blocks_no_channel() {
    let context = TestContext::with_tmux();
    let webhook = MockWebhook::start();
    let fifo = context.get_path_string("fifo");
    CommandOutput::from_command(Command::new("mkfifo").arg(&fifo)).assert_success();
    let channels = format!(
        "{}token_file = '{fifo}'\n{}",
        webhook.format_channel_config("broken"),
        webhook.format_channel_config("working")
    );
    context.write_rules("notify", &format!("{IMMEDIATE_DELIVERY}{channels}"));
    start_agent_with_invalid_key(&context, "api");

    CommandOutput::from_command(context.build_command(&["tick"]).env("SSL_CERT_FILE", &fifo)).assert_success();

    assert_eq!((webhook.get_requests().len(), get_audit_details(&context, "working", "sent").len()), (1, 1));
    assert!(context.run_genesis(&["doctor", "--json"]).stdout.contains("FIFO"));
}
