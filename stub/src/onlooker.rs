//! Lets a view look at the program while a client controls it.

use warpscope_debugger::{GpuThread, Session};

use crate::server::Server;
use crate::threads::Thread;

pub enum Scene<'a> {
    /// There is no program.
    Empty,
    /// Also during the stops that gdb makes for its own ends, where a look would disturb it.
    Running,
    Stopped {
        session: &'a mut Session,
        /// Changes whenever the program may have moved.
        number: u64,
        focus: Option<GpuThread>,
    },
}

pub trait Onlooker {
    /// Waits until it wants a look. False ends the service.
    fn has_question(&mut self) -> impl Future<Output = bool>;

    fn look(&mut self, scene: Scene);
}

impl Server {
    pub fn scene(&mut self) -> Scene<'_> {
        let Some(inferior) = &mut self.inferior else { return Scene::Empty };
        if self.is_under_way {
            return Scene::Running;
        }
        let stopped = match inferior.stop.0 {
            Thread::Lane(window) => inferior.lanes.thread(window),
            Thread::Host(_) => None,
        };
        let focus = inferior.execution.focus.or(stopped);
        Scene::Stopped { session: &mut inferior.session, number: self.moves, focus }
    }
}

pub(crate) struct Nobody;

impl Onlooker for Nobody {
    async fn has_question(&mut self) -> bool {
        std::future::pending().await
    }

    fn look(&mut self, _: Scene) {}
}
