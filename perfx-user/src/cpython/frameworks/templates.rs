//! The frames that render a line of a template.

/// These expressions give the template's file and line in a frame that renders a Django node.
pub const NODE_FILE: &str = "self.origin.name";
pub const NODE_LINE: &str = "self.token.lineno";
/// The global of a compiled Jinja template that maps its lines, as in `1=12&3=15`. Each pair is a line of the
/// template, and the line of the compiled code at which that begins.
pub const LINE_MAP_GLOBAL: &str = "debug_info";

/// Returns whether a frame of the function with this qualified name stands for a line of a template.
pub fn is_template_code(file: &str, function: &str) -> bool {
    is_node_renderer(file, function) || is_compiled_template(file, function)
}

/// Returns whether this is Django's `Node.render_annotated`.
pub fn is_node_renderer(file: &str, function: &str) -> bool {
    file.ends_with("/django/template/base.py") && function.rsplit('.').next() == Some("render_annotated")
}

/// Returns whether Jinja has compiled this function from a template. Such code has the template's file, but
/// its line numbers are not the template's.
pub fn is_compiled_template(file: &str, function: &str) -> bool {
    let extension = file.rsplit('/').next().and_then(|name| name.rsplit_once('.')).map(|(_, end)| end);
    let is_template_file = file == "<template>"
        || !file.starts_with('<') && extension.is_some_and(|end| !["py", "pyc", "pyw"].contains(&end));
    let name = function.rsplit('.').next().unwrap_or_default();
    // A function such as `t_1` evaluates the condition of a `for` loop.
    let is_loop_filter = name.strip_prefix("t_").is_some_and(|number| number.parse::<u32>().is_ok());
    is_template_file
        && (["root", "macro", "loop"].contains(&name) || name.starts_with("block_") || is_loop_filter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compiled_template_needs_both_its_kind_of_file_and_its_kind_of_name() {
        for (file, function, expected) in [
            ("/srv/templates/cart.html", "root", true),
            ("/srv/templates/cart.html", "block_body", true),
            ("<template>", "root.macro", true),
            ("/srv/views.py", "root", false),
            ("/opt/app-1.2/bin/tool", "loop", false),
            ("<frozen a.b>", "root", false),
            ("/srv/app.wsgi", "application", false),
        ] {
            assert_eq!(is_compiled_template(file, function), expected, "{function} in {file}");
        }
    }
}
