//! Detection and recovery from end to end, on the fake system.

mod commit_effects;
mod crash;
mod damaged_files;
mod hang;
mod respawn;
mod restart;
mod typing;
mod wedge;
