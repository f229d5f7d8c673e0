// A program written against ONNX Runtime's C++ header. It prints all that it learns of a model that
// takes one picture, and the results of three ways of running it.
#include <onnxruntime_cxx_api.h>

#include <fstream>
#include <iostream>
#include <iterator>

static void describe(const char *what, const char *name, const Ort::TypeInfo &type)
{
    auto tensor = type.GetTensorTypeAndShapeInfo();
    std::cout << what << ' ' << name << " type " << tensor.GetElementType() << " shape";
    for (int64_t size : tensor.GetShape())
        std::cout << ' ' << size;
    std::cout << '\n';
}

static void print(const Ort::Value &value)
{
    std::cout << "values";
    for (size_t i = 0; i < value.GetTensorTypeAndShapeInfo().GetElementCount(); i++)
        std::cout << ' ' << value.GetTensorData<float>()[i];
    std::cout << '\n';
}

int main(int, char **argv)
{
    Ort::Env env(ORT_LOGGING_LEVEL_WARNING, "client");
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL).DisableMemPattern();
    std::ifstream file(argv[1], std::ios::binary);
    std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
    Ort::Session session(env, bytes.data(), bytes.size(), options);
    bytes.assign(bytes.size(), 0);

    Ort::AllocatorWithDefaultOptions allocator;
    auto input_name = session.GetInputNameAllocated(0, allocator);
    auto output_name = session.GetOutputNameAllocated(0, allocator);
    const char *in = input_name.get(), *out = output_name.get();
    Ort::TypeInfo input_type = session.GetInputTypeInfo(0);
    describe("input", in, input_type);
    describe("output", out, session.GetOutputTypeInfo(0));
    Ort::ModelMetadata metadata = session.GetModelMetadata();
    std::cout << "by " << metadata.GetProducerNameAllocated(allocator).get() << ", version "
              << metadata.GetVersion() << ", on " << Ort::GetAvailableProviders().back() << '\n';

    auto shape = input_type.GetTensorTypeAndShapeInfo().GetShape();
    std::vector<float> pixels(input_type.GetTensorTypeAndShapeInfo().GetElementCount());
    for (size_t i = 0; i < pixels.size(); i++)
        pixels[i] = float(i * 37 % 101) / 101;
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    auto input = Ort::Value::CreateTensor(memory, pixels.data(), pixels.size(), shape.data(), 4);
    auto results = session.Run(Ort::RunOptions{nullptr}, &in, &input, 1, &out, 1);
    print(results[0]);

    pixels[400] = 9;
    session.Run(Ort::RunOptions(), &in, &input, 1, &out, results.data(), 1);
    print(results[0]);

    pixels[500] = 9;
    Ort::IoBinding binding(session);
    binding.BindInput(in, input);
    binding.BindOutput(out, memory);
    session.Run(Ort::RunOptions(), binding);
    std::cout << "bound " << binding.GetOutputNames()[0] << '\n';
    print(binding.GetOutputValues()[0]);

    try {
        session.Run(Ort::RunOptions(), &out, &input, 1, &out, 1);
    } catch (const Ort::Exception &error) {
        std::cout << "error " << error.GetOrtErrorCode() << '\n';
    }
}
