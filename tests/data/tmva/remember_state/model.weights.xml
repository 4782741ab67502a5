<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:24 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="2.08289623e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="No">None</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="Yes">4|3</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">LSTM|5|3|4|1|0,RESHAPE|FLAT,DENSE|4|TANH,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="12">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x3" Label="x3" Title="x3" Unit="" Internal="x3" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="4" Expression="x4" Label="x4" Title="x4" Unit="" Internal="x4" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="5" Expression="x5" Label="x5" Title="x5" Unit="" Internal="x5" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="6" Expression="x6" Label="x6" Title="x6" Unit="" Internal="x6" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="7" Expression="x7" Label="x7" Title="x7" Unit="" Internal="x7" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="8" Expression="x8" Label="x8" Title="x8" Unit="" Internal="x8" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="9" Expression="x9" Label="x9" Title="x9" Unit="" Internal="x9" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="10" Expression="x10" Label="x10" Title="x10" Unit="" Internal="x10" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="11" Expression="x11" Label="x11" Title="x11" Unit="" Internal="x11" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="0"/>
  <MVAPdfs/>
  <Weights NetDepth="4" InputDepth="4" InputHeight="1" InputWidth="3" BatchSize="1" BatchDepth="20" BatchHeight="4" BatchWidth="3" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <LSTMLayer StateSize="5" CellSize="5" InputSize="3" TimeSteps="4" RememberState="1" ReturnSequence="0">
      <InputWeights Rows="5" Columns="3">
        -6.155231595e-01  1.344343066e+00  1.501779437e+00  1.135329127e+00  -1.561258078e+00  1.171248555e+00  2.137018368e-03  -8.188317418e-01  -1.222661614e+00  2.193504721e-01  -4.429973364e-01  1.588602364e-02  -1.202885270e+00  -7.820171714e-01  1.556167245e+00  
      </InputWeights>
      <InputStateWeights Rows="5" Columns="3">
        -4.631209671e-01  9.348224401e-01  -3.785474300e-01  2.270702124e-01  -3.928171992e-01  -1.316862941e+00  -1.076759934e+00  3.185687065e-01  -9.296149760e-02  9.966113418e-02  -3.001475632e-01  -5.717010498e-01  -6.963092089e-01  -1.684858948e-01  -4.233254865e-02  
      </InputStateWeights>
      <InputBiases Rows="5" Columns="1">
        7.449794561e-02  5.974761397e-02  1.501444429e-01  -4.228246212e-02  -1.512757540e-01  
      </InputBiases>
      <ForgetWeights Rows="5" Columns="3">
        1.152194291e-01  6.146028638e-01  1.666493565e-01  2.296731174e-01  -1.386978507e+00  2.215182781e-01  -6.946734786e-01  5.594447255e-01  1.492324591e+00  9.968671203e-01  3.277222812e-01  3.425018489e-01  1.150619626e+00  1.152061224e+00  -6.467705965e-01  
      </ForgetWeights>
      <ForgetStateWeights Rows="5" Columns="3">
        -9.223834425e-02  3.927939236e-01  -5.503665209e-01  -9.564356208e-01  -4.561767280e-01  2.269385010e-01  -2.624239326e-01  1.258563995e+00  1.404168248e+00  -3.254957497e-02  3.332461417e-01  5.043026432e-02  1.134544134e+00  -4.203953743e-01  -8.670866489e-01  
      </ForgetStateWeights>
      <ForgetBiases Rows="5" Columns="1">
        -6.106641144e-02  3.934554290e-03  2.268602103e-01  1.149087846e-01  1.362403575e-02  
      </ForgetBiases>
      <CandidateWeights Rows="5" Columns="5">
        5.165199041e-01  -2.170228362e-01  7.185167074e-02  1.573749185e-01  1.083123088e+00  -9.501784444e-01  -1.038788110e-01  2.192984335e-03  7.583788037e-01  -1.383554459e+00  -1.258885384e+00  4.492087960e-01  -1.221369863e+00  -1.082201362e+00  -3.631077111e-01  1.220022202e+00  -3.992296457e-01  9.585115314e-01  -1.158829927e+00  -5.212613344e-01  -2.191199176e-02  -5.440593958e-01  -3.852463961e-01  -3.789350688e-01  -8.677078485e-01  
      </CandidateWeights>
      <CandidateStateWeights Rows="5" Columns="5">
        4.156052470e-01  1.424967527e+00  1.491135478e+00  8.721774817e-01  3.551523685e-01  1.133936763e+00  -3.866326213e-01  5.417318940e-01  2.388442457e-01  1.186087132e+00  -3.067158163e-01  4.927363694e-01  -3.905025423e-01  5.171210766e-01  2.649028003e-01  -5.671469569e-01  -5.033642054e-01  -3.314129412e-01  -5.176757574e-01  1.059728265e+00  9.356619120e-01  -5.506503582e-01  1.654220186e-02  -3.824938461e-02  1.322449446e-01  
      </CandidateStateWeights>
      <CandidateBiases Rows="5" Columns="1">
        9.034106880e-02  6.280799396e-03  -2.946196496e-01  -5.988669023e-02  -1.248096004e-01  
      </CandidateBiases>
      <OuputWeights Rows="5" Columns="5">
        -3.331441283e-01  -2.523618340e-01  -3.027981818e-01  2.541360259e-01  4.020970464e-01  4.761189222e-01  3.452572525e-01  -1.468386054e-01  2.663450539e-01  4.571972415e-02  2.224844843e-01  -8.165149689e-01  7.292129993e-01  -1.503415704e-01  5.384179354e-01  -1.732510701e-02  -7.444078326e-01  7.495775223e-01  -9.344302416e-01  -1.854661405e-01  -5.037252903e-01  4.523226023e-01  8.349256516e-01  4.328368604e-01  9.010468721e-01  
      </OuputWeights>
      <OutputStateWeights Rows="5" Columns="5">
        -4.895665050e-01  -1.321188450e+00  4.566735029e-01  7.728531957e-01  3.998267353e-01  2.981244922e-01  -9.137998223e-01  1.070502639e+00  -2.092126310e-01  4.881056547e-01  3.379362226e-01  -4.549886286e-01  -1.166322231e+00  -6.160246134e-01  6.211185083e-02  -1.087724209e+00  2.357994765e-01  -1.848261952e-01  9.717855453e-01  2.354721427e-01  7.278056741e-01  1.987853795e-01  7.619183660e-01  1.068714619e+00  2.273147851e-01  
      </OutputStateWeights>
      <OutputBiases Rows="5" Columns="1">
        2.185272574e-01  -9.738511592e-02  1.068026721e-01  -7.031346112e-02  -9.696377069e-02  
      </OutputBiases>
    </LSTMLayer>
    <ReshapeLayer Depth="1" Height="1" Width="5" Flattening="1"/>
    <DenseLayer Width="4" ActivationFunction="3">
      <Weights Rows="4" Columns="5">
        8.092370629e-01  8.766149282e-01  -1.097789332e-01  3.528194875e-02  1.026985765e+00  8.047057390e-01  -3.093447387e-01  4.972285926e-01  3.623944521e-01  -7.572598457e-01  -1.089146018e+00  -3.911818862e-01  1.037465632e-01  -6.203258038e-01  -1.707952321e-01  -2.293853164e-01  8.467205167e-01  1.215254545e+00  -1.384551823e-01  4.809857309e-01  
      </Weights>
      <Biases Rows="4" Columns="1">
        4.610175639e-02  7.836675271e-03  1.348019112e-02  2.485858463e-02  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="4">
        -1.196016669e+00  -2.282441109e-01  -1.395396829e+00  -8.505854607e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        -1.383578777e-02  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
