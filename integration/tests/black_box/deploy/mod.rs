//! The files in `docker/`, each with the real thing where that can be had.

mod ci;
mod containers;
mod kubernetes;
