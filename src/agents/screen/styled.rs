//! Crops the conversation from the screen and groups its rows by style, for a client whose table has `blocks`.

use std::ops::Range;

use super::canvas::{CellColour, ScreenCanvas, ScreenLine};
use super::text::starts_with_any;
use crate::rules::agent::{BlockKind, BlockStyle, BoldExtent, InputBoxShape, ScreenLayout};

/// Removes a scroll bar or a side panel from `lines`. Returns whether the scroll bar shows that the view is scrolled
/// up.
pub fn crop_lines(layout: &ScreenLayout, canvas: &ScreenCanvas, lines: &mut [ScreenLine]) -> bool {
    let bottom_rule = lines
        .iter()
        .rfind(|line| layout.shape == InputBoxShape::Bar && starts_with_any(line.text, &layout.rules))
        .copied();
    if let Some(ScreenLine { text, indent: left, .. }) = bottom_rule {
        let right = left + text.split(' ').next().unwrap_or_default().chars().count();
        for line in lines.iter_mut() {
            *line = ScreenLine { indent: line.indent.saturating_sub(left), ..line.truncate_at_column(right) };
        }
    }
    let mut is_thumb = Vec::new();
    for line in lines.iter_mut() {
        if let Some(rest) = layout.scroll_bar.iter().find_map(|bar| line.text.strip_suffix(bar.as_str())) {
            is_thumb.push(canvas.get_style(line.offset + rest.len()).colour != CellColour::Default);
            line.text = rest.trim_end();
        }
    }
    is_thumb.contains(&true) && is_thumb.last() == Some(&false)
}

/// The rows without their markers, and each block's kind and row range. A block that matches no style has no kind.
pub struct StyledBlocks<'a> {
    pub lines: Vec<ScreenLine<'a>>,
    /// The same rows with their markers.
    pub marked_lines: Vec<ScreenLine<'a>>,
    pub blocks: Vec<(Option<BlockKind>, Range<usize>)>,
}

pub fn group_by_style<'a>(layout: &ScreenLayout, canvas: &ScreenCanvas, lines: &[ScreenLine<'a>]) -> StyledBlocks<'a> {
    let mut styled = StyledBlocks { lines: lines.to_vec(), marked_lines: lines.to_vec(), blocks: Vec::new() };
    let mut current_style = None::<&BlockStyle>;
    let mut current_background = CellColour::Default;
    for (row, line) in lines.iter().enumerate().filter(|(_, line)| !line.is_blank()) {
        let background = canvas.get_style(line.offset).background;
        let has_same_background = current_style.is_some_and(|style| style.shaded) && background == current_background;
        let matched = layout.blocks.iter().find_map(|style| Some((style, match_style(layout, canvas, style, line)?)));
        let is_continuation = has_same_background || matched.is_some_and(|(style, _)| style.is == BlockKind::More);
        if let Some((_, rows)) = styled.blocks.last_mut().filter(|(_, rows)| rows.end == row || is_continuation) {
            rows.end = row + 1;
            styled.lines[row] = current_style
                .filter(|style| style.is_bar)
                .and_then(|style| line.strip_marker(&style.marks))
                .unwrap_or(*line);
            continue;
        }
        let kind = if starts_with_any(line.text, &layout.hints) {
            Some(BlockKind::Hint)
        } else {
            matched.map(|(style, _)| style.is)
        };
        styled.lines[row] = matched.map_or(*line, |(_, head)| head);
        styled.blocks.push((kind, row..row + 1));
        current_style = matched.map(|(style, _)| style);
        current_background = background;
    }
    styled
}

/// Returns `line` without its marker, if it has `style`. Text that a client quotes is indented further, or has other
/// colours.
fn match_style<'a>(
    layout: &ScreenLayout,
    canvas: &ScreenCanvas,
    style: &BlockStyle,
    line: &ScreenLine<'a>,
) -> Option<ScreenLine<'a>> {
    let head = if style.marks.is_empty() { *line } else { line.strip_marker(&style.marks)? };
    let first = canvas.get_style(line.offset);
    let last = head.offset + head.text.len().saturating_sub(1);
    let is_bold =
        |bold| canvas.get_style(head.offset).is_bold && (bold == BoldExtent::Start || canvas.get_style(last).is_bold);
    let column = layout.margin + style.indent;
    let is_aligned = if style.marks.is_empty() { line.indent >= column } else { line.indent == column };
    let has_colours = style.colour.is_none_or(|tint| first.colour.matches_tint(tint))
        && (!style.shaded || first.background != CellColour::Default);
    let has_weight = (!style.dim || first.is_dim) && style.bold.is_none_or(is_bold);
    let has_case = !style.capitalised || (line.indent == column && head.text.starts_with(char::is_uppercase));
    (is_aligned && has_colours && has_weight && has_case).then_some(head)
}
