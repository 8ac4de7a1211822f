//! Lists of any length, of which only the rows in sight are made.

use ratatui::layout::{Constraint, Layout, Margin, Position, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use super::Canvas;
use crate::screen::theme;

#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub index: usize,
    pub is_active: bool,
    /// The first row and column in sight.
    top: usize,
    left: u16,
    /// The row that was last brought into sight. Scrolling may leave it behind.
    followed: Option<usize>,
    /// Whether the next row to be brought into sight gets room around it.
    wants_context: bool,
    /// Whether the user has scrolled away from the end.
    is_above_end: bool,
    /// Of the last frame.
    area: Rect,
    length: usize,
    row_height: u16,
}

impl Cursor {
    pub(super) fn forget_rows(&mut self, area: Rect) {
        (self.area, self.length) = (area, 0);
    }

    pub fn area(&self) -> Rect {
        self.area
    }

    pub fn page(&self) -> usize {
        (self.area.height / self.row_height.max(1)).max(1).into()
    }

    pub fn move_by(&mut self, rows: isize) {
        self.index = self.index.saturating_add_signed(rows).min(self.length.saturating_sub(1));
    }

    pub fn reveal(&mut self, index: usize) {
        (self.index, self.wants_context) = (index, true);
    }

    /// The row `heading` above it stays in sight too, if there is room for both.
    pub fn reveal_under(&mut self, index: usize, heading: usize) {
        (self.index, self.top, self.followed) = (index, heading, None);
    }

    pub fn scroll(&mut self, rows: isize) {
        let last = self.length.saturating_sub(self.page());
        self.top = self.top.saturating_add_signed(rows).min(last);
        self.is_above_end = self.top < last;
    }

    pub fn pan(&mut self, columns: isize) {
        self.left = self.left.saturating_add_signed(columns as i16);
    }

    /// With the column in that row.
    pub fn row_at(&self, position: Position) -> Option<(usize, u16)> {
        self.area.contains(position).then_some(())?;
        let index = self.top + usize::from((position.y - self.area.y) / self.row_height.max(1));
        (index < self.length).then_some((index, (position.x - self.area.x).saturating_add(self.left)))
    }

    fn follow(&mut self) {
        self.index = self.index.min(self.length.saturating_sub(1));
        let before = self.followed.replace(self.index);
        let (page, wants_context) = (self.page(), std::mem::take(&mut self.wants_context));
        if before == Some(self.index) && !wants_context {
            return;
        }
        let margin = if wants_context { page / 5 } else { 0 };
        let (lowest, highest) =
            ((self.index + margin + 1).saturating_sub(page), self.index.saturating_sub(margin));
        self.top = match before.is_some() && (lowest..=highest).contains(&self.top) {
            false if wants_context => highest,
            _ => self.top.clamp(lowest, highest),
        };
    }
}

impl Canvas<'_> {
    /// Takes a line from the top.
    pub fn heading(&mut self, line: Line) {
        let [own, rest] = self.area.layout(&Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]));
        Paragraph::new(line).scroll((0, self.cursor.left)).render(own, self.buffer);
        self.area = rest;
    }

    /// A list with a cursor. `current` is the row of what is in focus.
    pub fn list<'t, T: Into<Text<'t>>>(
        &mut self,
        length: usize,
        height: u16,
        current: Option<usize>,
        row: impl Fn(usize) -> T,
    ) {
        self.measure(length, height);
        self.cursor.follow();
        let cursor = self.cursor.is_active.then_some(self.cursor.index);
        self.rows(|index| {
            let style = match Some(index) {
                here if here == cursor => Style::new().bg(theme::CURSOR),
                here if here == current => Style::new().bg(theme::CURRENT),
                _ => Style::new(),
            };
            Paragraph::new(row(index)).style(style)
        });
    }

    /// Lines that only scroll. With `is_growing`, the last stays in sight until the user leaves it.
    pub fn lines<'t>(&mut self, length: usize, is_growing: bool, line: impl Fn(usize) -> Line<'t>) {
        self.measure(length, 1);
        if is_growing && !self.cursor.is_above_end {
            self.cursor.top = length;
        }
        self.rows(|index| Paragraph::new(line(index)));
    }

    pub fn wrapped(&mut self, lines: Vec<Line>) {
        let area = self.area.inner(Margin::new(1, 0));
        let text = Paragraph::new(lines).wrap(Wrap { trim: false });
        self.measure(text.line_count(area.width), 1);
        self.scroll_bar();
        text.scroll((self.cursor.top.try_into().unwrap_or(u16::MAX), 0)).render(area, self.buffer);
    }

    fn measure(&mut self, length: usize, row_height: u16) {
        let cursor = &mut *self.cursor;
        (cursor.area, cursor.length, cursor.row_height) = (self.area, length, row_height);
    }

    fn rows<'t>(&mut self, row: impl Fn(usize) -> Paragraph<'t>) {
        self.scroll_bar();
        let Cursor { top, left, length, row_height, .. } = *self.cursor;
        for (index, y) in (top..length).zip((self.area.top()..self.area.bottom()).step_by(row_height.into()))
        {
            let area = Rect { y, height: row_height, ..self.area }.intersection(self.area);
            row(index).scroll((0, left)).render(area, self.buffer);
        }
    }

    /// Keeps the rows in sight within the list, and marks them on the border.
    fn scroll_bar(&mut self) {
        let (page, length, height) = (self.cursor.page(), self.cursor.length, usize::from(self.area.height));
        let hidden = length.saturating_sub(page);
        self.cursor.top = self.cursor.top.min(hidden);
        if hidden > 0 && height > 0 {
            let size = (height * page / length).max(1);
            let start = (height - size) * self.cursor.top / hidden;
            for y in start..start + size {
                self.buffer.set_span(self.area.right(), self.area.y + y as u16, &"┃".fg(theme::FAINT), 1);
            }
        }
    }
}
