<?xml version="1.0"?>
<MethodSetup Method="MLP::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:37 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="2.29680538e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="NCycles" modified="Yes">20</Option>
    <Option name="HiddenLayers" modified="Yes">N+1,3</Option>
    <Option name="NeuronType" modified="Yes">radial</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="EstimatorType" modified="No">CE</Option>
    <Option name="NeuronInputType" modified="No">sum</Option>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="TrainingMethod" modified="No">BP</Option>
    <Option name="LearningRate" modified="No">2.000000e-02</Option>
    <Option name="DecayRate" modified="No">1.000000e-02</Option>
    <Option name="TestRate" modified="Yes">5</Option>
    <Option name="EpochMonitoring" modified="No">False</Option>
    <Option name="Sampling" modified="No">1.000000e+00</Option>
    <Option name="SamplingEpoch" modified="No">1.000000e+00</Option>
    <Option name="SamplingImportance" modified="No">1.000000e+00</Option>
    <Option name="SamplingTraining" modified="No">True</Option>
    <Option name="SamplingTesting" modified="No">False</Option>
    <Option name="ResetStep" modified="No">50</Option>
    <Option name="Tau" modified="No">3.000000e+00</Option>
    <Option name="BPMode" modified="No">sequential</Option>
    <Option name="BatchSize" modified="No">-1</Option>
    <Option name="ConvergenceImprove" modified="No">1.000000e-30</Option>
    <Option name="ConvergenceTests" modified="No">-1</Option>
    <Option name="UseRegulator" modified="No">False</Option>
    <Option name="UpdateLimit" modified="No">10000</Option>
    <Option name="CalculateErrors" modified="No">False</Option>
    <Option name="WeightRange" modified="No">1.000000e+00</Option>
  </Options>
  <Variables NVar="3">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="1">
    <Transform Name="Normalize" UseOffsetOrNot="UseOffset">
      <Selection>
        <Input NInputs="3">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x1" Expression="x1"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
        </Input>
        <Output NOutputs="3">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
        </Output>
      </Selection>
      <Class ClassIndex="0">
        <Ranges>
          <Range Index="0" Min="-1.4239745140075684e+00" Max="1.2081921100616455e+00"/>
          <Range Index="1" Min="-7.9932479858398438e+00" Max="2.8097078800201416e+00"/>
          <Range Index="2" Min="-6.4546149969100952e-01" Max="3.1936628818511963e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="1">
        <Ranges>
          <Range Index="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/>
          <Range Index="1" Min="-5.6273865699768066e+00" Max="3.5955355167388916e+00"/>
          <Range Index="2" Min="-1.6672834157943726e+00" Max="3.4814901351928711e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="2">
        <Ranges>
          <Range Index="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/>
          <Range Index="1" Min="-7.9932479858398438e+00" Max="3.5955355167388916e+00"/>
          <Range Index="2" Min="-1.6672834157943726e+00" Max="3.4814901351928711e+00"/>
        </Ranges>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights>
    <Layout NLayers="4">
      <Layer Index="0" NNeurons="4">
        <Neuron NSynapses="4">
          -1.2839231888103713e+00 -2.2013873173236549e+00 7.2465168732159413e-01 1.7376238049908930e+00 
        </Neuron>
        <Neuron NSynapses="4">
          -2.3280338920608085e-01 -5.7440605364474395e-01 1.5527109279335413e-01 2.3463912595041944e-01 
        </Neuron>
        <Neuron NSynapses="4">
          2.0453613467821077e+00 3.9069733686024882e-01 1.6572172396748071e+00 -1.6124445944045642e+00 
        </Neuron>
        <Neuron NSynapses="4">
          -1.9626686281979966e+00 -2.1538010800595386e+00 -9.7010799812998638e-01 -1.9238862296742463e+00 
        </Neuron>
      </Layer>
      <Layer Index="1" NNeurons="5">
        <Neuron NSynapses="3">
          -2.0213860107860318e+00 -1.8818826744553978e+00 1.8033944636710453e-01 
        </Neuron>
        <Neuron NSynapses="3">
          1.3051908306374347e+00 -1.5733122728460263e+00 -1.6259689071566552e+00 
        </Neuron>
        <Neuron NSynapses="3">
          -3.3801696028406308e-01 -9.2666376898990974e-02 1.0848457455953677e+00 
        </Neuron>
        <Neuron NSynapses="3">
          -7.7080280932341771e-01 -2.7957100419753217e-01 -6.5146390268062104e-01 
        </Neuron>
        <Neuron NSynapses="3">
          1.0699397662603065e+00 7.7419118791725561e-01 7.5437719439627737e-01 
        </Neuron>
      </Layer>
      <Layer Index="2" NNeurons="4">
        <Neuron NSynapses="1">
          1.4637865738174671e+00 
        </Neuron>
        <Neuron NSynapses="1">
          -3.2239620655676147e+00 
        </Neuron>
        <Neuron NSynapses="1">
          1.1720528114414148e+00 
        </Neuron>
        <Neuron NSynapses="1">
          -4.5351151812324553e-01 
        </Neuron>
      </Layer>
      <Layer Index="3" NNeurons="1">
        <Neuron NSynapses="0"/>
      </Layer>
    </Layout>
  </Weights>
</MethodSetup>
