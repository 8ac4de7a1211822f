//! The screen's thread. It waits for keys, signals and views, and for nothing else.

mod actions;
mod app;
mod chrome;
mod input;
mod keys;
mod layout;
pub mod log;
mod prompt;
mod terminal;
pub mod theme;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossterm::event::{self, Event, MouseEvent, MouseEventKind};
use crossterm::terminal::{BeginSynchronizedUpdate, EndSynchronizedUpdate};
use crossterm::{execute, queue};
use nix::libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;

pub use self::app::App;
use self::log::Log;
use self::terminal::Frames;
use crate::request::Request;
use crate::view::Update;

/// Between two frames that only a flood of output, or the spinner, asks for.
const TICK: Duration = Duration::from_millis(80);

enum Message {
    Input(Event),
    Update(Update),
    /// With the signal that caused it.
    End(Option<u8>),
}

/// The session's end of the screen.
pub struct Screen {
    messages: UnboundedSender<Message>,
    requests: UnboundedReceiver<Request>,
    thread: Option<JoinHandle<io::Result<Option<u8>>>>,
}

impl Screen {
    pub fn open(title: String, is_following: bool) -> io::Result<Self> {
        let ((messages, inbox), (outbox, requests)) = (unbounded_channel(), unbounded_channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for number in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            let _context = runtime.enter();
            let (mut arrivals, messages) = (signal(SignalKind::from_raw(number))?, messages.clone());
            runtime.spawn(async move {
                arrivals.recv().await.map(|()| messages.send(Message::End(Some(number as u8))))
            });
        }
        let (output, log) = (terminal::take()?, Arc::new(Log::default()));
        let (keys, filled) = (messages.clone(), log.clone());
        thread::spawn(move || filled.fill_from(output));
        thread::spawn(move || {
            while let Ok(event) = event::read() {
                if !matches!(event, Event::Mouse(MouseEvent { kind: MouseEventKind::Moved, .. })) {
                    keys.send(Message::Input(event))?;
                }
            }
            keys.send(Message::End(Some(SIGHUP as u8)))
        });
        let thread = thread::spawn(move || {
            let mut app = App::new(title, is_following, outbox, log);
            let ending = runtime.block_on(show(&mut app, inbox));
            terminal::give_back();
            ending
        });
        Ok(Self { messages, requests, thread: Some(thread) })
    }

    pub fn send(&self, update: Update) {
        // The user may just have left.
        let _ = self.messages.send(Message::Update(update));
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Waits for at least one. False once the screen has ended.
    pub async fn receive(&mut self, requests: &mut VecDeque<Request>) -> bool {
        let mut new = Vec::new();
        self.requests.recv_many(&mut new, usize::MAX).await;
        requests.extend(new);
        !self.requests.is_closed()
    }

    pub fn close(&mut self) -> io::Result<Option<u8>> {
        let _ = self.messages.send(Message::End(None));
        let ending = self.thread.take().map_or(Ok(Ok(None)), JoinHandle::join);
        ending.unwrap_or_else(|_| Err(io::Error::other("the screen has crashed")))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

async fn show(app: &mut App, mut inbox: UnboundedReceiver<Message>) -> io::Result<Option<u8>> {
    let mut terminal = Terminal::new(CrosstermBackend::new(Frames::default()))?;
    let log = app.log.clone();
    loop {
        queue!(terminal.backend_mut(), BeginSynchronizedUpdate)?;
        if std::mem::take(&mut app.must_repaint) {
            let size = terminal.size()?;
            terminal.resize(size.into())?;
        }
        terminal.draw(|frame| app.draw(frame))?;
        execute!(terminal.backend_mut(), EndSynchronizedUpdate)?;
        let mut messages = Vec::new();
        tokio::select! {
            _ = inbox.recv_many(&mut messages, usize::MAX) => {}
            () = async { log.has_grown.notified().await; sleep(TICK).await } => {}
            () = sleep(TICK), if app.busy_since.is_some() => {}
        }
        for message in messages {
            match message {
                Message::Input(event) => app.on_input(event),
                Message::Update(update) => app.on_update(update),
                Message::End(signal) => return Ok(signal),
            }
            if app.has_quit {
                return Ok(None);
            }
        }
    }
}
