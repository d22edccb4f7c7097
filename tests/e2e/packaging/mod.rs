//! The packages and the deployment files work.

mod deploy_files;
mod install;
