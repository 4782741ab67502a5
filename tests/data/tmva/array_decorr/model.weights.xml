<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:31:58 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.45521164e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">D</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="No">0|0|0</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">DENSE|6|TANH,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="4">
    <Variable VarIndex="0" Expression="x" Label="x" Title="[0]" Unit="" Internal="x[0]" Type="F[]" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x" Label="x" Title="[1]" Unit="" Internal="x[1]" Type="F[]" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x" Label="x" Title="[2]" Unit="" Internal="x[2]" Type="F[]" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x" Label="x" Title="[3]" Unit="" Internal="x[3]" Type="F[]" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="1">
    <Transform Name="Decorrelation">
      <Selection>
        <Input NInputs="4">
          <Input Type="Variable" Label="x" Expression="x"/>
          <Input Type="Variable" Label="x" Expression="x"/>
          <Input Type="Variable" Label="x" Expression="x"/>
          <Input Type="Variable" Label="x" Expression="x"/>
        </Input>
        <Output NOutputs="4">
          <Output Type="Variable" Label="x" Expression="x"/>
          <Output Type="Variable" Label="x" Expression="x"/>
          <Output Type="Variable" Label="x" Expression="x"/>
          <Output Type="Variable" Label="x" Expression="x"/>
        </Output>
      </Selection>
      <Matrix Rows="4" Columns="4">
        2.607975337265707e+00 -2.923174316157164e-01 2.179384260450314e-01 -3.987583042195188e-01 -2.923174316157164e-01 5.259636304720462e-01 -1.925915643454507e-01 7.909482613811870e-02 2.179384260450314e-01 -1.925915643454507e-01 5.919041649348067e-01 -1.669076477643212e-01 -3.987583042195188e-01 7.909482613811872e-02 -1.669076477643212e-01 7.681153617373905e-01 
      </Matrix>
      <Matrix Rows="4" Columns="4">
        1.446362824729844e+00 -2.159513374949931e-01 1.160040086338053e-01 -4.548044806057565e-01 -2.159513374949931e-01 4.942201014761100e-01 -1.157242785660411e-01 2.324033877392021e-02 1.160040086338053e-01 -1.157242785660411e-01 5.087296989625130e-01 -1.348292840758054e-01 -4.548044806057566e-01 2.324033877392022e-02 -1.348292840758054e-01 1.817001861954013e+00 
      </Matrix>
      <Matrix Rows="4" Columns="4">
        1.662518503903796e+00 -2.340237839564415e-01 1.493460314580048e-01 -2.367516168760598e-01 -2.340237839564415e-01 5.017812957115226e-01 -1.440448723181201e-01 5.633233440837584e-02 1.493460314580047e-01 -1.440448723181201e-01 5.344857774697425e-01 -1.515669189997933e-01 -2.367516168760597e-01 5.633233440837586e-02 -1.515669189997933e-01 8.719967412154256e-01 
      </Matrix>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights NetDepth="2" InputDepth="1" InputHeight="1" InputWidth="4" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="4" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="6" ActivationFunction="3">
      <Weights Rows="6" Columns="4">
        -4.704120159e-01  -1.107895970e+00  -1.415341973e+00  -2.966651618e-01  9.864267707e-01  -5.909832120e-01  -3.214809597e-01  -6.077417135e-01  -1.328424215e-01  -3.897083402e-01  1.036012530e+00  7.057185769e-01  3.611122370e-01  -4.088777602e-01  -6.535855532e-01  -4.213424325e-01  -7.115682364e-01  1.538471580e+00  1.610161737e-02  -1.847690940e-01  8.432937860e-01  1.135903358e+00  -1.453118205e+00  -4.518591464e-01  
      </Weights>
      <Biases Rows="6" Columns="1">
        -8.030252904e-02  3.408060968e-01  2.949782014e-01  1.849214286e-01  5.462743342e-02  2.198572010e-01  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="6">
        -3.985784054e-01  -9.132856727e-01  -1.046207070e+00  -4.042901099e-01  -6.857931614e-01  -3.954102993e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        1.570885070e-02  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
