<?xml version="1.0"?>
<MethodSetup Method="MLP::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:39 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="3.59637737e-02"/>
    <Info name="AnalysisType" value="Multiclass"/>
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
    <Option name="VarTransform" modified="Yes">P,N</Option>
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
  <Classes NClass="3">
    <Class Name="a" Index="0"/>
    <Class Name="b" Index="1"/>
    <Class Name="c" Index="2"/>
  </Classes>
  <Transformations NTransformations="2">
    <Transform Name="PCA">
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
      <Statistics Class="Signal" ClassIndex="0" NRows="3">
        -5.22656951e-01 -1.80681410e+00 1.05103627e+00 
      </Statistics>
      <Statistics Class="Background" ClassIndex="1" NRows="3">
        -3.71468360e-01 -1.91805921e+00 5.11172179e-01 
      </Statistics>
      <Statistics Class="Combined" ClassIndex="2" NRows="3">
        -1.64800746e-01 -1.51838361e+00 2.56287329e-01 
      </Statistics>
      <Statistics Class="Combined" ClassIndex="3" NRows="3">
        -3.52975352e-01 -1.74775231e+00 6.06165259e-01 
      </Statistics>
      <Eigenvectors Class="Signal" ClassIndex="0" NRows="3" NCols="3">
        8.78567439e-02 4.39485310e-01 -8.93942870e-01 9.86341151e-01 -1.63900861e-01 1.63597716e-02 1.39328127e-01 8.83169955e-01 4.47882243e-01 
      </Eigenvectors>
      <Eigenvectors Class="Background" ClassIndex="1" NRows="3" NCols="3">
        1.40501344e-01 5.61469288e-01 -8.15482441e-01 9.70439135e-01 -2.41343786e-01 1.03114310e-03 1.96232664e-01 7.91520951e-01 5.78780896e-01 
      </Eigenvectors>
      <Eigenvectors Class="Combined" ClassIndex="2" NRows="3" NCols="3">
        2.22212145e-01 6.94216292e-01 6.84606093e-01 9.61190244e-01 -2.73731780e-01 -3.44126140e-02 1.63508647e-01 6.65683598e-01 -7.28100453e-01 
      </Eigenvectors>
      <Eigenvectors Class="Combined" ClassIndex="3" NRows="3" NCols="3">
        1.50955603e-01 4.61877787e-01 -8.74003041e-01 9.75628748e-01 -2.12041777e-01 5.64520224e-02 1.59251223e-01 8.61224242e-01 4.82630142e-01 
      </Eigenvectors>
    </Transform>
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
          <Range Index="0" Min="-5.5293593406677246e+00" Max="4.4778571128845215e+00"/>
          <Range Index="1" Min="-1.6671892404556274e+00" Max="2.0028829574584961e+00"/>
          <Range Index="2" Min="-8.0962324142456055e-01" Max="1.2908576726913452e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="1">
        <Ranges>
          <Range Index="0" Min="-4.5550165176391602e+00" Max="4.0864686965942383e+00"/>
          <Range Index="1" Min="-1.4803020954132080e+00" Max="2.0785298347473145e+00"/>
          <Range Index="2" Min="-1.2902482748031616e+00" Max="8.0247557163238525e-01"/>
        </Ranges>
      </Class>
      <Class ClassIndex="2">
        <Ranges>
          <Range Index="0" Min="-3.7151305675506592e+00" Max="5.5214462280273438e+00"/>
          <Range Index="1" Min="-2.1042220592498779e+00" Max="1.7824798822402954e+00"/>
          <Range Index="2" Min="-1.9319196939468384e+00" Max="9.3926751613616943e-01"/>
        </Ranges>
      </Class>
      <Class ClassIndex="3">
        <Ranges>
          <Range Index="0" Min="-5.5293593406677246e+00" Max="5.5214462280273438e+00"/>
          <Range Index="1" Min="-2.1042220592498779e+00" Max="2.0785298347473145e+00"/>
          <Range Index="2" Min="-1.9319196939468384e+00" Max="1.2908576726913452e+00"/>
        </Ranges>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights>
    <Layout NLayers="4">
      <Layer Index="0" NNeurons="4">
        <Neuron NSynapses="4">
          5.3765239693718284e-02 -1.6696275566462633e+00 8.2343640081422587e-01 1.3771000511533631e+00 
        </Neuron>
        <Neuron NSynapses="4">
          -8.4783555279031109e-01 -1.5257016274392525e+00 3.2126725157615346e-02 2.8499339494060022e-01 
        </Neuron>
        <Neuron NSynapses="4">
          1.3012716778438778e+00 -2.2114787266842983e-01 1.5477364003461036e+00 -1.9285949731342802e+00 
        </Neuron>
        <Neuron NSynapses="4">
          -1.7916151449014226e+00 -1.8784726083126548e+00 -1.2020874266651977e+00 -9.8103899601118516e-01 
        </Neuron>
      </Layer>
      <Layer Index="1" NNeurons="5">
        <Neuron NSynapses="3">
          -2.0186804486739129e+00 -1.5381362909713867e+00 -3.0313589344637715e-01 
        </Neuron>
        <Neuron NSynapses="3">
          4.0987801821590403e-01 -1.7870206088026117e+00 -1.4455164445322111e+00 
        </Neuron>
        <Neuron NSynapses="3">
          -2.2129820033023467e-01 -1.0167092865789122e-01 5.1312521029438418e-01 
        </Neuron>
        <Neuron NSynapses="3">
          -1.1190167213476478e+00 -9.1713840967562243e-01 -6.3283864242004917e-01 
        </Neuron>
        <Neuron NSynapses="3">
          1.0714949775064344e+00 -1.3785400895341898e-01 4.3096150401727235e-01 
        </Neuron>
      </Layer>
      <Layer Index="2" NNeurons="4">
        <Neuron NSynapses="3">
          1.4319040132884060e+00 -1.4970608182208707e+00 8.7759564684163294e-01 
        </Neuron>
        <Neuron NSynapses="3">
          -2.6656282260514277e-02 2.2082252279602903e+00 -1.0145497405318906e+00 
        </Neuron>
        <Neuron NSynapses="3">
          -1.4578439668303952e-01 -2.8596779029118329e-02 -3.4468367632437646e-01 
        </Neuron>
        <Neuron NSynapses="3">
          -1.1487840490262888e+00 -4.6985559375637143e-01 7.5073417410269094e-01 
        </Neuron>
      </Layer>
      <Layer Index="3" NNeurons="3">
        <Neuron NSynapses="0"/>
        <Neuron NSynapses="0"/>
        <Neuron NSynapses="0"/>
      </Layer>
    </Layout>
  </Weights>
</MethodSetup>
