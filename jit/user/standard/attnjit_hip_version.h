#pragma once

// hiprtc defines the three numbers. It does not tell how it was built.
#define HIP_VERSION_H
#define HIP_VERSION_GITHASH ""
#define HIP_VERSION_BUILD_ID 0
#define HIP_VERSION_BUILD_NAME ""
#define __HIP_HAS_GET_PCH 1

// A source that knows plain hiprtc to lack it may have defined it.
#ifndef HIP_VERSION
#define HIP_VERSION (HIP_VERSION_MAJOR * 10000000 + HIP_VERSION_MINOR * 100000 + HIP_VERSION_PATCH)
#endif
