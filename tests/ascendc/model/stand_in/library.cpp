// The stand-in of libacl_rtc and libascendcl: the real C signatures, each handing its arguments
// to the Model in stand_in.py. It is built without sanitizers, to load into Python.
#include "acl/acl.h"

using Handler = aclError (*)(const char* call, const uint64_t* arguments, size_t count);

static Handler handler;
static const char* recent_error;

template <typename... Ts>
static aclError forward(const char* call, Ts... values) {
    const uint64_t arguments[] = {(uint64_t)values...};
    return handler(call, arguments, sizeof...(values));
}

using aclrtcProg = void*;
using aclrtBinHandle = void*;
using aclrtFuncHandle = void*;
using aclrtArgsHandle = void*;
using aclrtParamHandle = void*;
struct aclrtBinaryLoadOptions;
struct aclrtLaunchKernelCfg;

extern "C" {

void stand_in_connect(Handler to) { handler = to; }

aclError aclrtcCreateProg(aclrtcProg* program, const char* source, const char* name, int headers,
                          const char** texts, const char** names) {
    return forward(__func__, program, source, name, headers, texts, names);
}
aclError aclrtcCompileProg(aclrtcProg program, int count, const char** options) {
    return forward(__func__, program, count, options);
}
aclError aclrtcGetBinDataSize(aclrtcProg program, size_t* size) {
    return forward(__func__, program, size);
}
aclError aclrtcGetBinData(aclrtcProg program, char* data) {
    return forward(__func__, program, data);
}
aclError aclrtcGetCompileLogSize(aclrtcProg program, size_t* size) {
    return forward(__func__, program, size);
}
aclError aclrtcGetCompileLog(aclrtcProg program, char* log) {
    return forward(__func__, program, log);
}
aclError aclrtcDestroyProg(aclrtcProg* program) { return forward(__func__, program); }

aclError aclrtBinaryLoadFromData(const void* data, size_t length,
                                 const aclrtBinaryLoadOptions* options, aclrtBinHandle* binary) {
    return forward(__func__, data, length, options, binary);
}
aclError aclrtBinaryGetFunction(aclrtBinHandle binary, const char* name,
                                aclrtFuncHandle* function) {
    return forward(__func__, binary, name, function);
}
aclError aclrtBinaryUnLoad(aclrtBinHandle binary) { return forward(__func__, binary); }

aclError aclrtKernelArgsInit(aclrtFuncHandle function, aclrtArgsHandle* arguments) {
    return forward(__func__, function, arguments);
}
aclError aclrtKernelArgsAppend(aclrtArgsHandle arguments, void* value, size_t size,
                               aclrtParamHandle* parameter) {
    return forward(__func__, arguments, value, size, parameter);
}
aclError aclrtKernelArgsFinalize(aclrtArgsHandle arguments) { return forward(__func__, arguments); }
aclError aclrtLaunchKernelWithConfig(aclrtFuncHandle function, uint32_t blocks, aclrtStream stream,
                                     aclrtLaunchKernelCfg* config, aclrtArgsHandle arguments,
                                     void* reserved) {
    return forward(__func__, function, blocks, stream, config, arguments, reserved);
}

aclError aclrtGetDeviceInfo(uint32_t device, aclrtDevAttr attribute, int64_t* value) {
    return forward(__func__, device, attribute, value);
}
const char* aclGetRecentErrMsg() {
    forward(__func__, &recent_error);
    return recent_error;
}
}
