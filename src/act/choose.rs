//! The `choose` action: selects an item of an open menu by its label.

use anyhow::{Context, Result, bail};

use super::typing::Keyboard;
use crate::agents::DialogMenu;
use crate::facts::{Fact, format_duration, hash_without_whitespace};
use crate::observe::ObservedSession;
use crate::step::{StepEffect, StepFailure, StepOutcome, StepRequest, step_failure};

/// The kind of dialog that asks how much of a conversation to load.
const RESUME_DIALOG: &str = "resume";

/// Returns the open menu and the index of the first of `labels` that it contains, or `None` if the menu has closed.
pub fn find_menu_item(
    keyboard: &Keyboard,
    request: &StepRequest,
    labels: &[String],
) -> Result<Option<(DialogMenu, usize)>> {
    find_item_in_dialog(keyboard, request.facts[Fact::WaitingFor].as_text(), labels)
}

fn find_item_in_dialog(
    keyboard: &Keyboard,
    kind: Option<&str>,
    labels: &[String],
) -> Result<Option<(DialogMenu, usize)>> {
    let view = keyboard.observe_target().filter(|_| !keyboard.is_suspended());
    let Some(menu) = view.and_then(|view| get_open_menu(&view, kind)) else { return Ok(None) };
    let index = labels.iter().find_map(|label| {
        menu.labels.iter().position(|item| hash_without_whitespace(item) == hash_without_whitespace(label))
    });
    Ok(Some((
        menu,
        index.with_context(|| step_failure!(MenuItemMissing, "the menu has none of the items {labels:?}"))?,
    )))
}

fn get_open_menu(view: &ObservedSession, kind: Option<&str>) -> Option<DialogMenu> {
    view.screen.menu.clone().filter(|_| view.screen.dialog.as_deref() == kind)
}

pub fn choose_menu_item(keyboard: &Keyboard, request: &StepRequest, labels: &[String]) -> Result<StepOutcome> {
    choose_in_dialog(keyboard, request.facts[Fact::WaitingFor].as_text(), labels)
}

/// Keeps the whole conversation, if `view` shows the dialog that offers to summarise it. A respawn calls this while it
/// waits, because no other job can act on its session. After a failure the dialog stays open, which the respawn reports.
pub fn answer_resume_dialog(keyboard: &Keyboard, view: &ObservedSession) {
    if view.screen.dialog.as_deref() == Some(RESUME_DIALOG)
        && let Err(error) =
            choose_in_dialog(keyboard, Some(RESUME_DIALOG), keyboard.agent.screen.resume_label.as_slice())
    {
        tracing::debug!(%error, "cannot answer the resume dialog");
    }
}

fn choose_in_dialog(keyboard: &Keyboard, kind: Option<&str>, labels: &[String]) -> Result<StepOutcome> {
    let Some((mut menu, index)) = find_item_in_dialog(keyboard, kind, labels)? else {
        return Ok(StepOutcome::NotStarted);
    };
    let outcome = StepOutcome::from_effect(StepEffect::None, format!("Chose {:?}.", menu.labels[index]));
    if let Some(key) = menu.keys.get(index) {
        return press_shortcut(keyboard, kind, key).map(|()| outcome);
    }
    while menu.selected_index != index {
        let (key, next_index) = if menu.selected_index < index {
            ("Down", menu.selected_index + 1)
        } else {
            ("Up", menu.selected_index - 1)
        };
        keyboard.press_keys(&[key])?;
        menu.selected_index = next_index;
        let updated_view = keyboard.wait_for_view(|view| get_open_menu(view, kind).as_ref() == Some(&menu));
        updated_view.with_context(|| {
            step_failure!(MenuChanged, "the menu changed after the key {key}, so nothing was chosen")
        })?;
    }
    keyboard.press_keys(&["Enter"])?;
    keyboard
        .wait_for_view(|view| get_open_menu(view, kind).is_none())
        .with_context(|| build_menu_open_failure(keyboard, "Enter"))?;
    Ok(outcome)
}

/// Selects a menu item by its shortcut `key`. The key appears in the input box until the client consumes it, and
/// remains there if the menu has just closed.
fn press_shortcut(keyboard: &Keyboard, kind: Option<&str>, key: &str) -> Result<()> {
    keyboard.press_keys(&[key])?;
    if keyboard.wait_for_view(|view| get_open_menu(view, kind).is_none() && view.screen.draft != key).is_some() {
        return Ok(());
    }
    if keyboard.observe_target().is_some_and(|view| view.screen.draft == key) {
        keyboard.clear_draft(key)?;
    }
    bail!(build_menu_open_failure(keyboard, key))
}

fn build_menu_open_failure(keyboard: &Keyboard, key: &str) -> StepFailure {
    let timeout = format_duration(keyboard.settings.typing_timeout);
    step_failure!(MenuNotClosed, "the menu did not close within {timeout} after the key {key}")
}
