#pragma once

namespace kiln::process {

/// For a forked child. It would wait for ever for a function's static variable that another thread of its parent was
/// initializing. After this, its first use initializes it anew.
void restart_unfinished_statics();

}  // namespace kiln::process
