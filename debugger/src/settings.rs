//! What `set cuda` changes. It outlives a program, so that it holds for the next `run` too.

use warpscope_backend::Watching;

use crate::Result;
use crate::session::Session;

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub break_on_application_launch: bool,
    pub break_on_system_launch: bool,
    pub print_api_failures: bool,
    pub stop_at_api_failures: bool,
    pub launch_blocking: bool,
}

impl Settings {
    /// False if there is no such setting or value.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> bool {
        match (name, value) {
            ("break_on_launch", "none" | "application" | "system" | "all") => {
                self.break_on_application_launch = matches!(value, "application" | "all");
                self.break_on_system_launch = matches!(value, "system" | "all");
            }
            ("api_failures", "hide" | "ignore" | "stop") => {
                (self.print_api_failures, self.stop_at_api_failures) = (value != "hide", value == "stop");
            }
            ("launch_blocking", "on" | "off" | "") => self.launch_blocking = value != "off",
            _ => return false,
        }
        true
    }
}

impl Session {
    pub fn apply(&mut self, settings: Settings) -> Result<()> {
        self.settings = settings;
        let launches = settings.break_on_application_launch || settings.break_on_system_launch;
        if !launches {
            self.breakpoints.launches.clear();
        }
        let watching = Watching {
            launches,
            api_failures: settings.print_api_failures,
            blocks_launches: settings.launch_blocking,
        };
        self.live().map_or(Ok(()), |live| live.watch(watching))
    }
}
