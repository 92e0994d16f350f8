#pragma once

// The table of operations. Each row names a folder in ops/ and its namespace. The first is meant
// wherever none is named.
#define ATTNJIT_OPERATIONS(ROW) ROW(attention) ROW(triangle_attention) ROW(trimul) ROW(transition)
