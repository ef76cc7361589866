//! Tests of `[notify.NAME]` channels, against mock servers on loopback.

mod failures;
mod outbox;
mod proxy;
mod routing;
mod services;
