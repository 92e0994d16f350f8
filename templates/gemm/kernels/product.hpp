// out = epilogue(a b^T).
#include <arch/mainloop>

using Args = ProductArgs;

DEVICE void run_kernel(const Args& args) { mainloop<EPILOGUE>(args); }
