// Has Arm NN read a .tflite file with one input, write it as `model.armnn`, and run it on CpuRef.
// The input comes from the file `input`. Outputs go to `output0` and on, and their names to
// `names`.
#include <armnn/ArmNN.hpp>
#include <armnnSerializer/ISerializer.hpp>
#include <armnnTfLiteParser/ITfLiteParser.hpp>
#include <fstream>
#include <iterator>

int main(int, char **arguments)
{
    auto parser = armnnTfLiteParser::ITfLiteParser::Create();
    auto network = parser->CreateNetworkFromBinaryFile(arguments[1]);
    auto serializer = armnnSerializer::ISerializer::Create();
    serializer->Serialize(*network);
    std::ofstream model("model.armnn", std::ios::binary);
    serializer->SaveSerializedToStream(model);

    auto runtime = armnn::IRuntime::Create({});
    armnn::NetworkId id = 0;
    runtime->LoadNetwork(
        id, armnn::Optimize(*network, {armnn::Compute::CpuRef}, runtime->GetDeviceSpec()));

    std::ifstream input("input", std::ios::binary);
    const std::vector<char> x{std::istreambuf_iterator<char>(input), {}};
    const auto port =
        parser->GetNetworkInputBindingInfo(0, parser->GetSubgraphInputTensorNames(0)[0]);
    const auto names = parser->GetSubgraphOutputTensorNames(0);
    std::vector<std::vector<char>> results;
    armnn::OutputTensors outputs;
    for (const auto &name : names) {
        const auto binding = parser->GetNetworkOutputBindingInfo(0, name).first;
        const armnn::TensorInfo info = runtime->GetOutputTensorInfo(id, binding);
        results.emplace_back(info.GetNumBytes());
        outputs.emplace_back(binding, armnn::Tensor(info, results.back().data()));
    }
    const armnn::InputTensors inputs{{port.first, armnn::ConstTensor(port.second, x.data())}};
    if (runtime->EnqueueWorkload(id, inputs, outputs) != armnn::Status::Success)
        return 1;

    std::ofstream list("names");
    for (size_t i = 0; i < names.size(); i++) {
        list << names[i] << '\n';
        std::ofstream("output" + std::to_string(i), std::ios::binary)
            .write(results[i].data(), static_cast<std::streamsize>(results[i].size()));
    }
}
