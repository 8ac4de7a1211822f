//! Colours, from the 256 that pass through ssh and tmux. Nothing is told by colour alone.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier, Style};

use crate::view::{Quality, Token};

pub const BACKGROUND: Color = Color::Indexed(234);
pub const BAR: Color = Color::Indexed(236);
/// Behind the cursor of the active pane.
pub const CURSOR: Color = Color::Indexed(238);
/// Behind the row of the lane in focus.
pub const CURRENT: Color = BAR;
pub const BORDER: Color = Color::Indexed(238);
pub const FAINT: Color = Color::Indexed(242);
pub const DIM: Color = Color::Indexed(246);
pub const TEXT: Color = Color::Indexed(252);
pub const BRIGHT: Color = Color::Indexed(231);
pub const BLUE: Color = Color::Indexed(75);
pub const CYAN: Color = Color::Indexed(80);
pub const GREEN: Color = Color::Indexed(114);
pub const YELLOW: Color = Color::Indexed(221);
pub const ORANGE: Color = Color::Indexed(215);
pub const RED: Color = Color::Indexed(204);
pub const PURPLE: Color = Color::Indexed(176);
/// For the bulk of a GPU, against which the rest has to stand out.
pub const CALM: Color = Color::Indexed(24);

/// From cold to hot.
pub const HEAT: [u8; 16] = [17, 18, 19, 55, 56, 92, 128, 127, 163, 168, 203, 209, 215, 221, 227, 229];

pub fn of_token(token: Token) -> Style {
    match token {
        Token::Plain => TEXT.into(),
        Token::Keyword => PURPLE.into(),
        Token::Type => CYAN.into(),
        Token::Builtin => YELLOW.into(),
        Token::Function => BLUE.into(),
        Token::Number => ORANGE.into(),
        Token::Text => GREEN.into(),
        Token::Comment => Style::new().fg(Color::Indexed(245)).italic(),
    }
}

pub fn of_quality(quality: Quality) -> Style {
    match quality {
        Quality::Number(_) | Quality::Compound => TEXT.into(),
        Quality::Nan | Quality::Infinite => Style::new().fg(RED).bold(),
        Quality::Missing => Style::new().fg(FAINT).italic(),
    }
}

/// Dark text on a colour.
pub fn badge(colour: Color) -> Style {
    Style::new().fg(BACKGROUND).bg(colour).bold()
}

/// Whether the user has set `NO_COLOR`.
pub fn is_plain() -> bool {
    std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
}

/// What had a background of its own is shown in reverse.
pub fn remove_colours(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        if ![BACKGROUND, BAR].contains(&cell.bg) {
            cell.modifier |= Modifier::REVERSED;
        }
        (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
    }
}
