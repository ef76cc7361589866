mod history;
mod migration;
