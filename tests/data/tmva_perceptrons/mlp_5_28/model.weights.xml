<?xml version="1.0"?>
<MethodSetup Method="MLP::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.1.0 [262400]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:35 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.13022089e-01"/>
    <Info name="AnalysisType" value="Regression"/>
  </GeneralInfo>
  <Options>
    <Option name="NCycles" modified="Yes">20</Option>
    <Option name="HiddenLayers" modified="Yes">N+1,3</Option>
    <Option name="NeuronType" modified="Yes">tanh</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="EstimatorType" modified="No">MSE</Option>
    <Option name="NeuronInputType" modified="No">sum</Option>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="TrainingMethod" modified="Yes">BFGS</Option>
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
  
  <Targets NTrgt="2">
    <Target TargetIndex="0" Expression="t0" Label="t0" Title="t0" Unit="" Internal="t0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Target TargetIndex="1" Expression="t1" Label="t1" Title="t1" Unit="" Internal="t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Targets>
  <Transformations NTransformations="1">
    <Transform Name="Normalize" NVariables="3" NTargets="2">
      
      <Class ClassIndex="0">
        <Variables><Variable VarIndex="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/><Variable VarIndex="1" Min="-5.8623547554016113e+00" Max="3.5955355167388916e+00"/><Variable VarIndex="2" Min="-1.8469505310058594e+00" Max="3.4814901351928711e+00"/></Variables><Targets><Target TargetIndex="0" Min="1.0469520568847656e+01" Max="3.2023162841796875e+01"/><Target TargetIndex="1" Min="-2.9877669811248779e+00" Max="6.8036718368530273e+00"/></Targets>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights>
    <Layout NLayers="4">
      <Layer Index="0" NNeurons="4">
        <Neuron NSynapses="4">
          7.9941783497494967e-01 -1.4490021806992563e+00 1.1692548967277205e+00 1.2548225958348036e+00 
        </Neuron>
        <Neuron NSynapses="4">
          -1.5481310074981824e-01 -2.4087758063177347e+00 1.9973971653081746e-01 4.2963527210101810e-01 
        </Neuron>
        <Neuron NSynapses="4">
          1.1893794867308389e+00 4.2440273280298191e-01 8.1811430419972808e-01 -1.9715465145293567e+00 
        </Neuron>
        <Neuron NSynapses="4">
          -2.5282381858737990e+00 -1.7005318204275193e+00 -2.1388655473775513e+00 -8.8940283155118194e-01 
        </Neuron>
      </Layer>
      <Layer Index="1" NNeurons="5">
        <Neuron NSynapses="3">
          -1.8157788021719987e+00 -2.2012479335694217e+00 -1.1657090094568652e-01 
        </Neuron>
        <Neuron NSynapses="3">
          7.0330857562284688e-01 -9.0748143165000650e-01 -1.1168694070454903e+00 
        </Neuron>
        <Neuron NSynapses="3">
          -3.8344593953366218e-01 -1.0497616044869580e+00 5.6960614216588379e-01 
        </Neuron>
        <Neuron NSynapses="3">
          -1.1421668357522410e+00 -1.8217232328343478e+00 4.6294766808474525e-01 
        </Neuron>
        <Neuron NSynapses="3">
          7.8377259635740404e-01 9.4292006142873774e-01 -9.2652021623687103e-02 
        </Neuron>
      </Layer>
      <Layer Index="2" NNeurons="4">
        <Neuron NSynapses="2">
          4.8102904546123537e-01 -8.8552656882804892e-01 
        </Neuron>
        <Neuron NSynapses="2">
          6.5729471969008002e-01 -8.6841752672893707e-02 
        </Neuron>
        <Neuron NSynapses="2">
          6.3269682846587749e-01 -7.3222226220349973e-01 
        </Neuron>
        <Neuron NSynapses="2">
          -1.2492740278441490e+00 7.1625288477439686e-01 
        </Neuron>
      </Layer>
      <Layer Index="3" NNeurons="2">
        <Neuron NSynapses="0"/>
        <Neuron NSynapses="0"/>
      </Layer>
    </Layout>
  </Weights>
</MethodSetup>
