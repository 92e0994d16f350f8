#pragma once

namespace attnjit::run {

// Makes the paths in attnjit's variables absolute, so that they mean the same to us and to every
// process of the job, in whichever folder that starts.
void export_absolute_paths();

}  // namespace attnjit::run
